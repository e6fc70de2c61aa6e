// The discardable attributes that Diecast reads and writes.

#ifndef DIECAST_DIALECT_IR_ANNOTATIONS_H
#define DIECAST_DIALECT_IR_ANNOTATIONS_H

#include "llvm/ADT/StringRef.h"

namespace diecast::annotation {

// Written by front ends; docs/input.md defines them.
constexpr llvm::StringLiteral param = "diecast.param";
constexpr llvm::StringLiteral buffer = "diecast.buffer";
constexpr llvm::StringLiteral aliases = "diecast.aliases";
constexpr llvm::StringLiteral input = "diecast.input";
constexpr llvm::StringLiteral output = "diecast.output";
constexpr llvm::StringLiteral grad = "diecast.grad";
constexpr llvm::StringLiteral state = "diecast.state";
constexpr llvm::StringLiteral scope = "diecast.scope";
constexpr llvm::StringLiteral functions = "diecast.functions";
constexpr llvm::StringLiteral modules = "diecast.modules";
constexpr llvm::StringLiteral otherTypes = "diecast.other_types";
constexpr llvm::StringLiteral policy = "diecast.policy";

/// On the entry function: the last pass that ran on it.
constexpr llvm::StringLiteral stage = "diecast.stage";
/// On the entry function: how many ranks run it by default.
constexpr llvm::StringLiteral ranks = "diecast.ranks";
/// On the module, for reports alone: a dictionary {path, attention, compute,
/// notes} for each unit.
constexpr llvm::StringLiteral units = "diecast.units";
/// On the module: a dictionary {code, message} for each warning.
constexpr llvm::StringLiteral warnings = "diecast.warnings";
/// On arguments after the upstream lowering: whose data or scales they are.
constexpr llvm::StringLiteral data = "diecast.data";
constexpr llvm::StringLiteral scales = "diecast.scales";
/// On arguments after the host lowering: the rank whose rows these are, and
/// that this index is the caller's own rank.
constexpr llvm::StringLiteral shard = "diecast.shard";
constexpr llvm::StringLiteral rank = "diecast.rank";
/// On an argument that was a constant: its values.
constexpr llvm::StringLiteral value = "diecast.value";
/// On an argument: the format in which its data come.
constexpr llvm::StringLiteral format = "diecast.format";
/// On a lowered kernel: the message of each way in which it can fail.
constexpr llvm::StringLiteral failures = "diecast.failures";
/// On a GPU kernel: a block's threads, and its dynamic shared memory if any.
constexpr llvm::StringLiteral threads = "diecast.threads";
constexpr llvm::StringLiteral sharedBytes = "diecast.shared_bytes";
/// On a GPU kernel that uses TMA: a schedule::Box, as an array of three i64.
constexpr llvm::StringLiteral inputBox = "diecast.input_box";
constexpr llvm::StringLiteral shardBox = "diecast.shard_box";

} // namespace diecast::annotation

#endif // DIECAST_DIALECT_IR_ANNOTATIONS_H
