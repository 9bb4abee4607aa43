#pragma once

#include "common/files.h"
#include "launcher/agent/messages.h"

namespace rebatch::agent {

// For appending, with its folders made. A full disk costs the file, and not the worker.
Fd open_log(const fs::path& path);

// Sends one of a worker's two streams where its Route says.
class Outlet {
 public:
  Outlet(Route route, int console);

  void write(std::string_view bytes);
  // Passes on a last line that has no end.
  void finish() { write_lines(std::exchange(unfinished_line_, {})); }

 private:
  void write_lines(std::string_view lines);

  Route route_;
  int console_;
  Fd file_;
  Fd matches_;
  std::string unfinished_line_;
};

}  // namespace rebatch::agent
