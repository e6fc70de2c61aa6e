diecast_add_mlir_library(DiecastDialect
  Buffers.cpp
  Bytecode.cpp
  Dialect.cpp
  FusedGemm.cpp
  Interfaces.cpp
  KernelCalls.cpp
  Mark.cpp
  MergedGemm.cpp
  Ops.cpp
  StridedView.cpp
  Types.cpp
  Unit.cpp
  Upgrade.cpp
  LINK DiecastNumerics DiecastSupport)

function(generate name generator)
  set(stem diecast/Dialect/IR/${name})
  diecast_tablegen(DiecastDialect Dialect/IR/Ops.td ${stem}.h.inc
    -gen-${generator}-decls)
  diecast_tablegen(DiecastDialect Dialect/IR/Ops.td ${stem}.cpp.inc
    -gen-${generator}-defs)
endfunction()

generate(Dialect dialect)
generate(Enums enum)
generate(Attributes attrdef)
generate(Types typedef)
generate(Ops op)

diecast_tablegen(DiecastDialect Dialect/IR/Interfaces.td
  diecast/Dialect/IR/Interfaces.h.inc -gen-op-interface-decls)
diecast_tablegen(DiecastDialect Dialect/IR/Interfaces.td
  diecast/Dialect/IR/Interfaces.cpp.inc -gen-op-interface-defs)
