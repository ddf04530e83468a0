// The part of the cache for expandable_segments:True. A shelf has one long range of addresses, in
// which pages are mapped as they are needed.
#include "sim/memory/cache.h"

namespace devcheck::sim {

size_t Cache::page_of(const Shelf& shelf) const {
  return shelf.is_small ? 2 << 20 : options.large_segment;
}

// The first run of free and unmapped chunks that is long enough.
Chunk* Cache::find_room(Shelf& shelf, size_t bytes) {
  for (const auto& [_, segment] : segments_) {
    Chunk* start = nullptr;
    for (Chunk* chunk = segment.shelf == &shelf && segment.is_expandable ? segment.first : nullptr;
         chunk != nullptr; chunk = chunk->after) {
      const bool is_open = chunk->state == State::kFree || chunk->state == State::kUnmapped;
      start = !is_open ? nullptr : start != nullptr ? start : chunk;
      if (start != nullptr && chunk->address + chunk->bytes - start->address >= bytes &&
          (start != chunk || chunk->state == State::kUnmapped)) {
        return start;
      }
    }
  }
  // As PyTorch's, it is longer than the device is large, until addresses become scarce.
  const size_t length = std::max(bytes, std::min(device_bytes / 8 * 9, addresses_.left() / 64));
  return add_segment(shelf, round_up(length, page_of(shelf)), /*is_expandable=*/true);
}

Chunk* Cache::expand(Shelf& shelf, size_t bytes) {
  Chunk* chunk = find_room(shelf, bytes);
  while (chunk != nullptr && (chunk->state == State::kUnmapped || chunk->bytes < bytes)) {
    Chunk* gap = chunk->state == State::kUnmapped ? chunk : chunk->after;
    const size_t missing = bytes - (gap == chunk ? 0 : chunk->bytes);
    const size_t mapped = std::min(round_up(missing, page_of(shelf)), gap->bytes);
    if (reserved() + mapped > capacity) {
      return nullptr;
    }
    if (mapped < gap->bytes) {
      split(gap, mapped);
    }
    gap->state = State::kFree;
    count_reserved(*gap, /*is_taken=*/true);
    shelve(chunk = merge_with_neighbours(gap));
  }
  return chunk != nullptr ? unshelve(chunk) : nullptr;
}

// Unmaps the whole pages of a free chunk.
void Cache::shrink(Chunk* chunk) {
  const size_t page = page_of(*chunk->segment->shelf);
  const size_t offset = chunk->address - chunk->segment->first->address;
  const size_t first = round_up(offset, page), end = (offset + chunk->bytes) / page * page;
  if (first >= end) {
    return shelve(chunk);
  }
  if (first > offset) {
    Chunk* head = std::exchange(chunk, split(chunk, first - offset));
    shelve(head);
  }
  if (chunk->bytes > end - first) {
    shelve(split(chunk, end - first));
  }
  chunk->state = State::kUnmapped;
  count_reserved(*chunk, /*is_taken=*/false);
  if (chunk = merge_with_neighbours(chunk); chunk->bytes == chunk->segment->bytes) {
    remove_segment(chunk);
  }
}

}  // namespace devcheck::sim
