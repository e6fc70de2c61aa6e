// Writes one of HostABI.h's requests on a function's stack.

#ifndef DIECAST_CONVERSION_TOHOST_REQUEST_H
#define DIECAST_CONVERSION_TOHOST_REQUEST_H

#include "ToHost/Weight.h"

#include <bit>

namespace diecast::host {

mlir::Value getI64(mlir::ImplicitLocOpBuilder &b, int64_t value);
/// An index, or a dense memref's address, as an i64.
mlir::Value toI64(mlir::ImplicitLocOpBuilder &b, mlir::Value value);
/// The elements of a memref's first `axes` axes, as an i64.
mlir::Value countElements(mlir::ImplicitLocOpBuilder &b, mlir::Value buffer,
                          int64_t axes);
mlir::Value countBytes(mlir::ImplicitLocOpBuilder &b, mlir::Value buffer);

class Request {
public:
  /// `fields` has what is known when compiling. The shards of `weight`, if
  /// there is one, follow it; `addresses` are those of the weight's buffers.
  template <typename Fields>
  Request(mlir::ImplicitLocOpBuilder &b, const Fields &fields,
          const Weight *weight, mlir::ValueRange addresses)
      : b(b) {
    write(std::bit_cast<std::array<int64_t, sizeof(Fields) / 8>>(fields),
          weight, addresses);
  }

  /// These take a field's offset in bytes.
  void set(size_t field, mlir::Value value);
  mlir::Value get(size_t field);
  mlir::Value getAddress() { return toI64(b, words); }

private:
  void write(llvm::ArrayRef<int64_t> fields, const Weight *weight,
             mlir::ValueRange addresses);

  mlir::ImplicitLocOpBuilder &b;
  mlir::Value words;
};

} // namespace diecast::host

#endif // DIECAST_CONVERSION_TOHOST_REQUEST_H
