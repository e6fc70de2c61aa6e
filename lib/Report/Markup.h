// Writes the HTML of a report, in which names from the model stay text.

#ifndef DIECAST_LIB_REPORT_MARKUP_H
#define DIECAST_LIB_REPORT_MARKUP_H

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace diecast {

/// The only way to the page. Markup comes from literals alone, and every string
/// argument is escaped, for an element or a quoted attribute.
class Markup {
public:
  explicit Markup(llvm::raw_ostream &out) : out(out) {}

  /// `format` is one of `llvm::formatv`.
  template <size_t N, typename... Arguments>
  void write(const char (&format)[N], const Arguments &...arguments) {
    out << llvm::formatv(format, escape(arguments)...);
  }

private:
  template <typename T> static auto escape(const T &argument) {
    if constexpr (std::is_arithmetic_v<T>) {
      return argument;
    } else {
      llvm::StringRef raw = argument;
      std::string text;
      llvm::raw_string_ostream stream(text);
      llvm::printHTMLEscaped(llvm::json::isUTF8(raw) ? raw.str()
                                                     : llvm::json::fixUTF8(raw),
                             stream);
      return text;
    }
  }

  llvm::raw_ostream &out;
};

} // namespace diecast

#endif // DIECAST_LIB_REPORT_MARKUP_H
