#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <numbers>

namespace rebatch {

// Random numbers that depend on their key alone, and are the same with every compiler and library.
class Random {
 public:
  Random(std::initializer_list<std::uint64_t> key) {
    for (const std::uint64_t part : key) state_ = scramble(state_ + kGamma + scramble(part));
  }

  // SplitMix64: the state goes up by kGamma, and is scrambled. Its constants are public so that a GPU can
  // make the same numbers from state().
  static constexpr std::uint64_t kGamma = 0x9e3779b97f4a7c15;
  static constexpr int kShifts[] = {30, 27, 31};
  static constexpr std::uint64_t kFactors[] = {0xbf58476d1ce4e5b9, 0x94d049bb133111eb};

  std::uint64_t state() const { return state_; }
  std::uint64_t bits() { return scramble(state_ += kGamma); }

  // In [0, count).
  std::int64_t below(std::int64_t count) {
    return static_cast<std::int64_t>((static_cast<__uint128_t>(bits()) * count) >> 64);
  }

  // In [low, high).
  double uniform(double low = 0, double high = 1) {
    return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
  }

  // Of mean 0 and deviation 1, by Box and Muller's transform.
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(uniform(0, 2 * std::numbers::pi));
  }

 private:
  static constexpr std::uint64_t scramble(std::uint64_t x) {
    x = (x ^ (x >> kShifts[0])) * kFactors[0];
    x = (x ^ (x >> kShifts[1])) * kFactors[1];
    return x ^ (x >> kShifts[2]);
  }

  std::uint64_t state_ = 0;
};

}  // namespace rebatch
