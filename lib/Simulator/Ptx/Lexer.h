// Splits PTX into words and punctuation.

#ifndef DIECAST_LIB_SIMULATOR_PTX_LEXER_H
#define DIECAST_LIB_SIMULATOR_PTX_LEXER_H

#include <string_view>

namespace diecast::simulator::ptx {

class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { take(); }

  /// Empty at the end. A word keeps its dots, as in `ld.shared::cta.b32`.
  std::string_view peek() const { return token; }
  int getLine() const { return line; }

  std::string_view take();
  bool takeIf(std::string_view expected);
  void expect(std::string_view expected);
  std::string_view takeName();
  void skipLine();

  [[noreturn]] void failExpecting(std::string_view expected) const;

private:
  void skipSpace();

  std::string_view rest;
  std::string_view token;
  int line = 1;
};

} // namespace diecast::simulator::ptx

#endif // DIECAST_LIB_SIMULATOR_PTX_LEXER_H
