#include "sim/memory/cache.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace devcheck::sim {
namespace {

using c10::CachingAllocator::Stat;

constexpr size_t kGranule = 512;
constexpr size_t kLargestSmall = 1 << 20;
constexpr size_t kSmallSegment = 2 << 20;
constexpr size_t kSmallestAlone = 10 << 20;  // that gets a segment of its own size

// Inlined, since every op comes here fourteen times.
C10_ALWAYS_INLINE void adjust(
    c10::CachingAllocator::StatArray& stats, const Shelf& shelf, int64_t change) {
  Stat &all = stats[0], &own = stats[2 - shelf.is_small];
  if (change > 0) {
    all.increase(change);
    own.increase(change);
  } else if (change < 0) {
    all.decrease(-change);
    own.decrease(-change);
  }
}

void for_each_stat(c10::CachingDeviceAllocator::DeviceStats& all, void (Stat::*action)()) {
  for (auto* stats :
       {&all.allocation, &all.segment, &all.active, &all.inactive_split, &all.allocated_bytes,
        &all.reserved_bytes, &all.active_bytes, &all.inactive_split_bytes, &all.requested_bytes}) {
    std::ranges::for_each(*stats, action);
  }
  (all.oversize_allocations.*action)();
  (all.oversize_segments.*action)();
}

bool is_part(const Chunk& chunk) {
  return chunk.before != nullptr || chunk.after != nullptr;
}

// Whether it counts as "inactive split" while it is free.
bool is_fragment(const Chunk& chunk) {
  return is_part(chunk) && !chunk.segment->is_expandable;
}

size_t growable_bytes(const Chunk& chunk) {
  const bool can_grow = chunk.after != nullptr && chunk.after->state == Chunk::State::kUnmapped;
  return chunk.bytes + (can_grow ? chunk.after->bytes : 0);
}

}  // namespace

bool ByFit::operator()(const Chunk* a, const Chunk* b) const {
  if (a->bytes != b->bytes) {
    return a->bytes < b->bytes;
  }
  return a->segment != b->segment ? a->segment->serial < b->segment->serial
                                  : a->address < b->address;
}

bool ByFit::operator()(const Chunk* chunk, size_t bytes) const {
  return chunk->bytes < bytes;
}

Cache::~Cache() {
  for (const auto& [address, segment] : segments_) {
    for (Chunk* chunk = segment.first; chunk != nullptr; chunk = chunk->after) {
      spare_.push_back(chunk);
    }
    addresses_.release(address, segment.bytes);
  }
  std::ranges::for_each(spare_, std::default_delete<Chunk>());
}

size_t Cache::rounded(size_t bytes) const {
  if (!options.divisions.empty()) {
    const auto last = static_cast<int>(options.divisions.size() - 1);
    const int interval = std::clamp(static_cast<int>(std::bit_width(bytes)) - 21, 0, last);
    if (const size_t parts = options.divisions[interval]; parts > 1 && bytes > kGranule * parts) {
      return round_up(bytes, std::bit_floor(bytes) / parts);
    }
  }
  return round_up(bytes, kGranule);
}

size_t Cache::segment_for(size_t bytes) const {
  bytes = rounded(bytes);
  return bytes <= kLargestSmall   ? kSmallSegment
         : bytes < kSmallestAlone ? options.large_segment
                                  : round_up(bytes, kSmallSegment);
}

Shelf& Cache::shelf_for(const Request& request, bool is_small) {
  Shelf*& last = last_shelves_[is_small];
  if (last == nullptr || last->stream != request.stream || last->pool != request.pool) {
    const Shelf shelf{request.stream, request.pool, is_small};
    last = &shelves_.try_emplace({shelf.stream, shelf.pool, is_small}, shelf).first->second;
  }
  if (!retired_.empty()) {
    retired_.erase(request.pool);
  }
  return *last;
}

Chunk* Cache::allocate(const Request& request) {
  if (!pending_.empty() && !request.is_capturing) {
    reclaim_pending();
  }
  const size_t bytes = rounded(request.bytes);
  Shelf& shelf = shelf_for(request, bytes <= kLargestSmall);
  Chunk* const cached = find_cached(shelf, bytes);
  Chunk* chunk = cached != nullptr ? cached : take_new(shelf, bytes);
  if (chunk == nullptr && release_oversized(shelf, bytes)) {
    chunk = take_new(shelf, bytes);
  }
  if (chunk == nullptr && !request.is_capturing) {
    empty();
    ++stats.num_alloc_retries;
    chunk = take_new(shelf, bytes);
  }
  if (chunk == nullptr) {
    return nullptr;
  }

  const size_t rest = chunk->bytes - bytes;
  const bool splits = shelf.is_small || options.is_expandable
                          ? rest >= kGranule
                          : bytes < options.largest_split && rest > kLargestSmall;
  const bool was_fragment = is_fragment(*chunk);
  chunk->state = State::kUsed;
  chunk->requested = request.bytes;
  if (splits) {
    Chunk* remainder = split(chunk, bytes);
    remainder->state = State::kFree;
    cached != nullptr ? shelve_instead(cached->place, remainder) : shelve(remainder);
  } else if (cached != nullptr) {
    unshelve(cached);
  }
  if (is_fragment(*chunk)) {
    adjust(stats.inactive_split, shelf, int{splits} - int{was_fragment});
    adjust(stats.inactive_split_bytes, shelf, was_fragment ? -chunk->bytes : rest);
  }
  adjust(stats.allocation, shelf, 1);
  adjust(stats.allocated_bytes, shelf, chunk->bytes);
  adjust(stats.active, shelf, 1);
  adjust(stats.active_bytes, shelf, chunk->bytes);
  adjust(stats.requested_bytes, shelf, chunk->requested);
  if (chunk->bytes >= options.largest_split) {
    stats.oversize_allocations.increase(1);
  }
  tell("alloc", *chunk, chunk->requested);
  return chunk;
}

Chunk* Cache::find_cached(Shelf& shelf, size_t bytes) {
  auto best = shelf.free.lower_bound(bytes);
  const auto none = shelf.free.end();
  if (!options.is_expandable) {
    best = std::find_if(best, none, [](const Chunk* it) { return !it->segment->is_expandable; });
  }
  if (best == none) {
    return nullptr;
  }
  // The end of an expandable segment is kept for a request that needs it to grow.
  while (best->chunk->segment->is_expandable && std::next(best) != none &&
         growable_bytes(*std::next(best)->chunk) < growable_bytes(*best->chunk)) {
    ++best;
  }
  Chunk* chunk = *best;
  if (bytes < options.largest_split ? chunk->bytes >= options.largest_split
                                    : chunk->bytes >= bytes + options.unsplit_slack) {
    return nullptr;
  }
  return chunk;
}

[[gnu::noinline]] Chunk* Cache::take_new(Shelf& shelf, size_t bytes) {
  const size_t wanted = segment_for(bytes);
  if (reserved() + wanted > allowed) {
    return nullptr;
  }
  if (options.is_expandable) {
    return expand(shelf, bytes);
  }
  Chunk* whole = reserved() + wanted > capacity ? nullptr : add_segment(shelf, wanted, false);
  if (whole != nullptr) {
    count_reserved(*whole, /*is_taken=*/true);
  }
  return whole;
}

void Cache::free(Chunk* chunk, bool was_on_other_streams) {
  const Shelf& shelf = *chunk->segment->shelf;
  adjust(stats.allocation, shelf, -1);
  adjust(stats.allocated_bytes, shelf, -chunk->bytes);
  if (chunk->bytes >= options.largest_split) {
    stats.oversize_allocations.decrease(1);
  }
  tell("free_requested", *chunk, chunk->requested);
  chunk->owner = nullptr;
  if (was_on_other_streams) {
    chunk->state = State::kPending;
    pending_.push_back(chunk);
  } else {
    reclaim(chunk);
  }
}

void Cache::reclaim(Chunk* chunk) {
  const Shelf& shelf = *chunk->segment->shelf;
  const size_t bytes = chunk->bytes;
  adjust(stats.active, shelf, -1);
  adjust(stats.active_bytes, shelf, -bytes);
  adjust(stats.requested_bytes, shelf, -chunk->requested);
  tell("free_completed", *chunk, chunk->requested);
  const auto is_free = [](const Chunk* it) { return it != nullptr && it->state == State::kFree; };
  const int merged = is_free(chunk->before) + is_free(chunk->after);
  chunk->state = State::kFree;
  if (merged > 0) {
    const Chunk* neighbour = is_free(chunk->after) ? chunk->after : chunk->before;
    const auto place = neighbour->place;
    shelve_instead(place, chunk = merge_with_neighbours(chunk, neighbour));
  } else {
    shelve(chunk);
  }
  if (!chunk->segment->is_expandable) {
    adjust(stats.inactive_split, shelf, is_part(*chunk) - merged);
    adjust(stats.inactive_split_bytes, shelf, is_part(*chunk) ? bytes : bytes - chunk->bytes);
  }
}

[[gnu::noinline]] void Cache::reclaim_pending() {
  for (Chunk* chunk : std::exchange(pending_, {})) {
    reclaim(chunk);
  }
}

[[gnu::noinline]] void Cache::empty() {
  reclaim_pending();
  ++stats.num_sync_all_streams;
  for (auto& [_, shelf] : shelves_) {
    if (shelf.pool != PoolId{} && !retired_.contains(shelf.pool)) {
      continue;
    }
    for (Chunk* chunk : std::vector(shelf.free.begin(), shelf.free.end())) {
      if (chunk->segment->is_expandable) {
        shrink(unshelve(chunk));
      } else if (!is_part(*chunk)) {
        count_reserved(*chunk, /*is_taken=*/false);
        remove_segment(unshelve(chunk));
      }
    }
  }
  // A server that captures graph after graph must not gather their shelves.
  std::erase_if(retired_, [&](PoolId pool) {
    const auto is_its = [&](const auto& it) { return it.second.shelf->pool == pool; };
    if (std::ranges::any_of(segments_, is_its)) {
      return false;
    }
    std::erase_if(shelves_, [&](const auto& it) { return it.second.pool == pool; });
    last_shelves_ = {};
    return true;
  });
}

void Cache::reset_peaks() {
  for_each_stat(stats, &Stat::reset_peak);
}

void Cache::reset_totals() {
  for_each_stat(stats, &Stat::reset_accumulated);
  stats.num_alloc_retries = stats.num_ooms = stats.num_sync_all_streams = 0;
  stats.num_device_alloc = stats.num_device_free = 0;
}

// The smallest one that would make room, or else the largest ones until they do.
[[gnu::noinline]] bool Cache::release_oversized(Shelf& shelf, size_t bytes) {
  if (options.largest_split == kUnlimited) {
    return false;
  }
  const size_t wanted = std::max(bytes, options.largest_split);
  const auto fitting = shelf.free.lower_bound(wanted);
  const auto end = fitting != shelf.free.end() ? std::next(fitting) : fitting;
  const std::vector oversized(shelf.free.lower_bound(options.largest_split), end);
  size_t released = 0;
  for (Chunk* chunk : oversized | std::views::reverse) {
    if (released < wanted && !is_part(*chunk) && !chunk->segment->is_expandable) {
      released += chunk->bytes;
      count_reserved(*chunk, /*is_taken=*/false);
      remove_segment(unshelve(chunk));
    }
  }
  return released >= wanted;
}

Chunk* Cache::add_segment(Shelf& shelf, size_t bytes, bool is_expandable) {
  const uintptr_t address = addresses_.acquire(bytes);
  if (address == 0) {
    return nullptr;
  }
  Segment& segment = segments_[address] = {&shelf, bytes, ++serials_, is_expandable};
  segment.first =
      new Chunk{address, bytes, &segment, is_expandable ? State::kUnmapped : State::kFree};
  return segment.first;
}

void Cache::remove_segment(Chunk* whole) {
  addresses_.release(whole->address, whole->bytes);
  segments_.erase(whole->address);
  delete whole;
}

void Cache::count_reserved(const Chunk& chunk, bool is_taken) {
  const Shelf& shelf = *chunk.segment->shelf;
  adjust(stats.reserved_bytes, shelf, is_taken ? chunk.bytes : -chunk.bytes);
  ++(is_taken ? stats.num_device_alloc : stats.num_device_free);
  if (on_reserved) {
    on_reserved(reserved());
  }
  if (chunk.segment->is_expandable) {
    return tell(is_taken ? "segment_map" : "segment_unmap", chunk, chunk.bytes);
  }
  adjust(stats.segment, shelf, is_taken ? 1 : -1);
  if (chunk.bytes >= options.largest_split) {
    is_taken ? stats.oversize_segments.increase(1) : stats.oversize_segments.decrease(1);
  }
  tell(is_taken ? "segment_alloc" : "segment_free", chunk, chunk.bytes);
}

const Chunk* Cache::chunk_at(uintptr_t address) const {
  const auto next = segments_.upper_bound(address);
  const Chunk* chunk = next == segments_.begin() ? nullptr : std::prev(next)->second.first;
  while (chunk != nullptr && chunk->address + chunk->bytes <= address) {
    chunk = chunk->after;
  }
  return chunk;
}

Chunk* Cache::split(Chunk* chunk, size_t first_bytes) {
  if (spare_.empty()) {
    spare_.push_back(new Chunk);
  }
  Chunk* second = spare_.back();
  spare_.pop_back();
  *second = {
      chunk->address + first_bytes,
      chunk->bytes - first_bytes,
      chunk->segment,
      chunk->state,
      chunk,
      chunk->after};
  if (chunk->after != nullptr) {
    chunk->after->before = second;
  }
  chunk->after = second;
  chunk->bytes = first_bytes;
  return second;
}

Chunk* Cache::merge_with_neighbours(Chunk* chunk, const Chunk* left_shelved) {
  const auto is_alike = [&, state = chunk->state](Chunk* other) {
    if (other != nullptr && other->state == state && state == State::kFree &&
        other != left_shelved) {
      unshelve(other);
    }
    return other != nullptr && other->state == state;
  };
  const auto absorb_next = [this](Chunk* first) {
    Chunk* second = spare_.emplace_back(first->after);
    first->bytes += second->bytes;
    if ((first->after = second->after) != nullptr) {
      first->after->before = first;
    }
    return first;
  };
  if (is_alike(chunk->after)) {
    absorb_next(chunk);
  }
  return is_alike(chunk->before) ? absorb_next(chunk->before) : chunk;
}

void Cache::shelve(Chunk* chunk) {
  FreeChunks& free = chunk->segment->shelf->free;
  if (spare_nodes_.empty()) {
    chunk->place = free.insert({chunk}).first;
    return;
  }
  spare_nodes_.back().value() = {chunk};
  chunk->place = free.insert(std::move(spare_nodes_.back())).position;
  spare_nodes_.pop_back();
}

// Most ops take from the front of one large chunk and give that back, which leaves the order alone.
void Cache::shelve_instead(FreeChunks::iterator place, Chunk* chunk) {
  FreeChunks& free = chunk->segment->shelf->free;
  const auto next = std::next(place);
  if ((place == free.begin() || ByFit()(*std::prev(place), chunk)) &&
      (next == free.end() || ByFit()(chunk, *next))) {
    place->chunk = chunk;
    chunk->place = place;
  } else {
    spare_nodes_.push_back(free.extract(place));
    shelve(chunk);
  }
}

Chunk* Cache::unshelve(Chunk* chunk) {
  spare_nodes_.push_back(chunk->segment->shelf->free.extract(chunk->place));
  return chunk;
}

}  // namespace devcheck::sim
