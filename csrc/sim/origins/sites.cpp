#include "sim/origins/sites.h"

#include "sim/core/fork_safe.h"

namespace devcheck::sim {
namespace {

struct Sites {
  using Place = std::pair<std::u32string, int>;
  std::vector<PathRule> rules;
  std::map<Place, Site> numbers;
  std::vector<const Place*> places;
  std::map<std::u32string, std::map<int, Site>> generated;
};

}  // namespace

void set_path_rules(std::vector<PathRule> rules) {
  Locked<Sites>()->rules = std::move(rules);
}

bool is_user_file(const std::u32string& path) {
  // Any site-packages folder counts as a rule, so that one below a user's folder is not theirs.
  size_t longest = 0;
  for (const std::u32string_view folder : {U"/site-packages/", U"/dist-packages/"}) {
    if (const size_t at = path.rfind(folder); at != std::u32string::npos) {
      longest = at + folder.size();
    }
  }
  bool is_user_code = longest == 0;
  const Locked<Sites> sites;
  for (const PathRule& rule : sites->rules) {
    if (rule.prefix.size() >= longest && path.starts_with(rule.prefix)) {
      longest = rule.prefix.size();
      is_user_code = rule.is_user_code;
    }
  }
  return is_user_code;
}

void map_generated_lines(std::u32string path, std::map<int, Site> lines) {
  Locked<Sites>()->generated[std::move(path)] = std::move(lines);
}

Site user_site(const std::u32string& path, int line) {
  if (is_user_file(path)) {
    return intern_site(path, line);
  }
  const Locked<Sites> sites;
  const auto file = sites->generated.find(path);
  return file != sites->generated.end() && file->second.contains(line) ? file->second.at(line) : 0;
}

Site intern_site(const std::u32string& path, int line) {
  const Locked<Sites> sites;
  const auto [entry, is_new] = sites->numbers.try_emplace({path, line}, sites->places.size() + 1);
  if (is_new) {
    sites->places.push_back(&entry->first);
  }
  return entry->second;
}

std::pair<std::u32string, int> describe_site(Site site) {
  return *Locked<Sites>()->places.at(site - 1);
}

}  // namespace devcheck::sim
