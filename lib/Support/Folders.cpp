// Lists and makes folders.

#include "diecast/Support/Folders.h"

#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

namespace fs = std::filesystem;

namespace diecast {

std::set<std::string> listNames(const fs::path &folder) {
  std::set<std::string> names;
  std::error_code code;
  for (fs::directory_iterator entry(folder, code), end; !code && entry != end;
       entry.increment(code))
    names.insert(entry->path().filename());
  return names;
}

void makeFolder(const fs::path &folder) {
  std::error_code code;
  if (fs::create_directories(folder, code); code)
    throw Error(concat("cannot create the folder '", folder.string(),
                       "': ", printSystemError(code.value())));
}

} // namespace diecast
