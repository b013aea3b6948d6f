// Usage: core_tests [SUITE or TEST]
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "check.h"

namespace replaycore::test {
namespace {

struct Test {
  std::string suite;
  std::string name;
  void (*run)();
};

std::vector<Test>& tests() {
  static std::vector<Test> all;
  return all;
}

std::string current_case;

void run(const Test& test) {
  std::printf("%s %s ... ", test.suite.c_str(), test.name.c_str());
  std::fflush(stdout);
  current_case.clear();
  const double start = now_seconds();
  try {
    test.run();
  } catch (const Blocked& blocked) {
    fail_check("blocked", 0, blocked.waiting_for.c_str());
  } catch (const std::exception& error) {
    fail_check("exception", 0, error.what());
  }
  std::printf("ok (%.1f s)\n", now_seconds() - start);
}

}  // namespace

bool register_test(const char* suite, const char* name, void (*run)()) noexcept {
  tests().push_back({suite, name, run});
  return true;
}

void set_case(std::string description) { current_case = std::move(description); }

void fail_check(const char* file, int line, const char* condition) {
  std::fprintf(stderr, "FAILED\n%s:%d: %s\n%s\n", file, line, condition, current_case.c_str());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace replaycore::test

int main(int count, char** arguments) {
  const std::string wanted = count > 1 ? arguments[1] : "";
  bool found = false;
  for (const auto& test : replaycore::test::tests()) {
    if (!wanted.empty() && wanted != test.suite && wanted != test.name) continue;
    replaycore::test::run(test);
    found = true;
  }
  if (!found) std::fprintf(stderr, "no suite or test is named '%s'\n", wanted.c_str());
  return found ? EXIT_SUCCESS : EXIT_FAILURE;
}
