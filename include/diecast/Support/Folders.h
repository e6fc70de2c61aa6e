// Lists and makes folders.

#ifndef DIECAST_SUPPORT_FOLDERS_H
#define DIECAST_SUPPORT_FOLDERS_H

#include <filesystem>
#include <set>
#include <string>

namespace diecast {

/// The names of its entries. Empty if it is absent or cannot be read.
std::set<std::string> listNames(const std::filesystem::path &folder);

/// With its parents. Throws Error.
void makeFolder(const std::filesystem::path &folder);

} // namespace diecast

#endif // DIECAST_SUPPORT_FOLDERS_H
