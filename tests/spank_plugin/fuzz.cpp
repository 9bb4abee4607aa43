#include "tests/spank_plugin/parser_laws.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  rebatch::plugin::check_parser_laws({data, size});
  return 0;
}
