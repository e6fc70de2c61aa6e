// Folds the names of repeated layers into one, such as `h.{0-11}.mlp`.

#ifndef DIECAST_LIB_REPORT_FOLD_H
#define DIECAST_LIB_REPORT_FOLD_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>
#include <vector>

namespace diecast {

struct Foldable {
  std::string name;
  /// Only items that agree in all of these are folded.
  std::vector<std::string> facts;
};

struct Fold {
  /// It stands for exactly its members' names.
  std::string name;
  /// Positions among the items.
  std::vector<size_t> members;
};

/// In the order of each fold's first member.
std::vector<Fold> foldLayers(llvm::ArrayRef<Foldable> items);

} // namespace diecast

#endif // DIECAST_LIB_REPORT_FOLD_H
