// Splits PTX into words and punctuation.

#include "Ptx/Lexer.h"

#include "Ptx/Message.h"

#include <algorithm>
#include <cctype>

namespace diecast::simulator::ptx {

static bool isInWord(unsigned char c) {
  return std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

void Lexer::skipSpace() {
  while (!rest.empty()) {
    size_t length = 1;
    if (rest.starts_with("//"))
      length = std::min(rest.find('\n'), rest.size());
    else if (rest.starts_with("/*"))
      length = std::min(rest.find("*/", 2), rest.size() - 2) + 2;
    else if (rest[0] && !std::isspace(static_cast<unsigned char>(rest[0])))
      return;
    line += std::ranges::count(rest.substr(0, length), '\n');
    rest.remove_prefix(length);
  }
}

std::string_view Lexer::take() {
  std::string_view taken = token;
  skipSpace();
  size_t length = 0;
  while (length < rest.size()) {
    if (isInWord(rest[length]))
      ++length;
    else if (rest.substr(length).starts_with("::"))
      length += 2;
    else
      break;
  }
  if (rest.starts_with('"'))
    length = std::min(rest.find('"', 1), rest.size() - 1) + 1;
  token = rest.substr(0, std::max<size_t>(length, 1));
  rest.remove_prefix(token.size());
  return taken;
}

bool Lexer::takeIf(std::string_view expected) {
  if (token != expected)
    return false;
  take();
  return true;
}

void Lexer::expect(std::string_view expected) {
  if (!takeIf(expected))
    failExpecting(concat("'", expected, "'"));
}

std::string_view Lexer::takeName() {
  if (token.empty() || !isInWord(token[0]) || token[0] == '.' ||
      std::isdigit(token[0]))
    failExpecting("a name");
  return take();
}

void Lexer::skipLine() {
  for (int skipped = line; line == skipped && !token.empty();)
    take();
}

void Lexer::failExpecting(std::string_view expected) const {
  failLine(line, "expected ", expected, ", found ",
           token.empty() ? "the end" : concat("'", token, "'"));
}

} // namespace diecast::simulator::ptx
