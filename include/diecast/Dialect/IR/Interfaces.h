// The interfaces through which another dialect's ops take part in Diecast's
// passes. Loading the diecast dialect attaches the models of upstream's ops.

#ifndef DIECAST_DIALECT_IR_INTERFACES_H
#define DIECAST_DIALECT_IR_INTERFACES_H

#include "diecast/Dialect/IR/StridedView.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

#include "diecast/Dialect/IR/Interfaces.h.inc"

#endif // DIECAST_DIALECT_IR_INTERFACES_H
