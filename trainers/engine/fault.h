#pragma once

#include <stdexcept>
#include <string>

#include "common/cause.h"

namespace rebatch {

// An error whose cause the engine knows.
class Fault : public std::runtime_error {
 public:
  // `final`: no restart can help.
  Fault(Cause cause, const std::string& text, bool final = false)
      : std::runtime_error(text), cause_(cause), final_(final) {}

  Cause cause() const { return cause_; }
  bool final() const { return final_; }

 private:
  Cause cause_;
  bool final_;
};

}  // namespace rebatch
