#include "calls/sweep.h"

#include <iomanip>
#include <iostream>
#include <map>
#include <mutex>

namespace fastattn::test::calls {
namespace {

// What one operation's cases came to.
struct Tally {
  std::mutex mutex;
  std::map<std::string, int> kernels;
  double share = 0;
  int failures = 0;

  void print(const char* name, size_t cases) const {
    std::cout << "  " << name << ": " << cases << " cases, " << failures << " failed, at most "
              << std::setprecision(2) << share << " of the allowance;";
    for (const auto& [kernel, count] : kernels) std::cout << ' ' << kernel << ' ' << count;
    std::cout << '\n' << std::flush;
  }
};

Call draw_suitable(const Sweep& sweep, const Entry& entry, Random& random) {
  for (;;) {
    Call call = draw_call(entry, Choices(random.bits()), Size::kSmall);
    if (sweep.suits == nullptr || sweep.suits(call)) return call;
  }
}

void run_entry(Device& device, const Sweep& sweep, const Entry& entry,
               const std::vector<int64_t>& seeds, const Judge& judge) {
  // Later failures of one operation go without their tensors, or are only counted.
  constexpr int kMostDescribed = 3, kMostReported = 6;
  Tally tally;
  std::vector<std::string> titles;
  titles.reserve(seeds.size());
  for (const int64_t seed : seeds) titles.push_back(text(entry.name, " | seed ", seed));
  const auto run = [&](Device& lane, size_t index, std::string& title) -> std::string {
    Random random(seeds[index]);
    Call call = draw_suitable(sweep, entry, random);
    std::string kernels;
    Verdict verdict;
    try {
      verdict = judge(lane, call, random, kernels);
    } catch (const std::runtime_error& error) {
      if (fastattn_stream_synchronize(lane.stream()) == FASTATTN_ERROR_CUDA) {
        throw std::runtime_error(text(error.what(), " | ", kernels, '\n', call.describe()));
      }
      verdict.errors = text("  ", error.what(), '\n');
    }
    title += " | " + kernels;
    const std::scoped_lock lock(tally.mutex);
    ++tally.kernels[kernels.substr(kernels.rfind(' ') + 1)];
    tally.share = std::max(tally.share, verdict.share);
    if (verdict.errors.empty() || ++tally.failures > kMostReported) return {};
    return verdict.errors + (tally.failures <= kMostDescribed ? call.describe() : "");
  };
  if (!sweep.serial) run_cases(device, titles, run);
  for (size_t i = 0; sweep.serial && i < titles.size(); ++i) {
    run_cases(device, {titles[i]}, [&](Device& lane, size_t /*only*/, std::string& title) {
      return run(lane, i, title);
    });
    require(fastattn_stream_synchronize(device.stream()));
  }
  if (tally.failures > kMostReported || setting("FASTATTN_TEST_CASES") > 0) {
    tally.print(entry.name, seeds.size());
  }
}

}  // namespace

Entries device_entries() {
  Entries entries = catalogue();
  std::erase_if(entries, [](const Entry& entry) { return entry.on_host; });
  return entries;
}

int64_t run_sweep(Device& device, const Sweep& sweep, const Judge& judge) {
  const int64_t kinds = std::ssize(sweep.entries), first = setting("FASTATTN_TEST_SEED", 1000);
  const int64_t count = setting("FASTATTN_TEST_CASES", sweep.rounds * kinds);
  // Each backend has cases of its own.
  const int64_t base = setting("FASTATTN_TEST_SEED") > 0 ? first : first + device.backend() * count;
  std::vector<std::vector<int64_t>> seeds(kinds);
  for (int64_t seed = base; seed < base + count; ++seed) seeds[seed % kinds].push_back(seed);
  for (int64_t kind = 0; kind < kinds; ++kind) {
    if (!seeds[kind].empty()) run_entry(device, sweep, sweep.entries[kind], seeds[kind], judge);
    // After a CUDA error nothing else would work.
    require(fastattn_stream_synchronize(device.stream()));
  }
  return count;
}

}  // namespace fastattn::test::calls
