// What rules have set on tensors and uses, and which rule set it.

#ifndef DIECAST_LIB_POLICY_FIELDS_H
#define DIECAST_LIB_POLICY_FIELDS_H

#include "Ties.h"

namespace diecast::policy {

template <typename T> struct Field {
  /// Does nothing if the rule does not have the field.
  void set(const Rule &by, const std::optional<T> &chosen) {
    if (chosen)
      *this = {chosen, &by};
  }

  void skip(const Rule &by) {
    if (value)
      *this = {std::nullopt, &by};
  }

  std::optional<T> value;
  /// The rule that set the value, or skipped it.
  const Rule *rule = nullptr;
};

struct TensorFields {
  Format getStorage() const { return storage.value.value_or(history.initial); }

  Field<Format> storage, gather, wire;
  Field<DType> reduce;
  Field<std::string> group;
  Field<bool> frozen, reshard, failOnOverflow;
  StorageHistory history;
};

struct UseFields {
  Field<DType> compute, output;
};

/// Runs parallel to the Model's lists.
struct Fields {
  /// The wire format of a tensor for which no rule sets one.
  Format getDefaultWire(const TensorFields &tensor) const;

  std::vector<TensorFields> tensors;
  std::vector<UseFields> uses;
};

inline Format Fields::getDefaultWire(const TensorFields &tensor) const {
  Format storage = tensor.getStorage();
  const Model::Tensor &graph = *tensor.history.tensor;
  if (!isPlainFloat(graph.type))
    return storage;
  if ((storage.element == DType::F32 &&
       (graph.isBuffer || tensor.storage.value)) ||
      llvm::any_of(tensor.history.uses, [&](size_t use) {
        return uses[use].compute.value == DType::F32;
      }))
    return {DType::F32};
  return {storage.element == DType::F16 ? DType::F16 : DType::BF16};
}

} // namespace diecast::policy

#endif // DIECAST_LIB_POLICY_FIELDS_H
