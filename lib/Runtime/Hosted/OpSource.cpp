// Writes one op on an encoded weight as the IR that `diecast compile` takes.

#include "diecast/Runtime/WeightOp.h"

#include "diecast/Support/Text.h"

namespace diecast {

using enum OpShape::Kind;

static std::string join(const std::vector<int64_t> &numbers,
                        const char *separator) {
  std::string text;
  for (int64_t number : numbers)
    text += concat(text.empty() ? "" : separator,
                   number < 0 ? "?" : std::to_string(number));
  return text;
}

static std::string printElement(DType type) {
  constexpr std::pair<DType, const char *> names[] = {{DType::F32, "f32"},
                                                      {DType::BF16, "bf16"},
                                                      {DType::F16, "f16"},
                                                      {DType::I64, "i64"}};
  for (auto [known, name] : names)
    if (known == type)
      return name;
  refuseDType(type, "compute with");
}

/// A negative extent is a dynamic one.
static std::string printTensor(const std::vector<int64_t> &shape, DType type) {
  return concat("tensor<", join(shape, "x"), shape.empty() ? "" : "x",
                printElement(type), ">");
}

static std::string printStored(const Encoding &weight) {
  return concat("!diecast.stored<",
                weight.shape.empty() ? "[]" : join(weight.shape, "x"), ", ",
                weight.format.getName(), weight.group.empty() ? "" : " per ",
                join(weight.group, "x"), ">");
}

/// As `diecast-fuse` would leave it. The weight is a buffer, which is whole.
/// The inputs are those of the input, the indices and the bias that it has.
std::string WeightOp::printSource(const OpShape &shape) {
  const Encoding &weight = shape.weight;
  WeightWindow window = shape.getWindow();
  std::string stored = printStored(weight);
  std::string input = printTensor({-1, window.k}, shape.input);
  std::string indices = printTensor({-1}, DType::I64);
  std::string result = printTensor(
      shape.kind == Decode ? weight.shape : std::vector<int64_t>{-1, window.n},
      shape.result);
  auto makeRoom = [&](const char *operand, const std::string &type) {
    return concat("  %first = arith.constant 0 : index\n"
                  "  %rows = tensor.dim ",
                  operand, ", %first : ", type,
                  "\n  %room = tensor.empty(%rows) : ", result, "\n");
  };

  std::string arguments, body;
  if (shape.kind == Decode) {
    body = "  %y = diecast.cast other %w {unit = \"\"} : " + stored;
  } else if (shape.kind == Lookup) {
    arguments = ", %ids: " + indices;
    body = concat(makeRoom("%ids", indices),
                  "  %y = diecast.lookup %w[%ids] into %room : ", stored, ", ",
                  indices);
  } else {
    arguments = ", %x: " + input;
    body = makeRoom("%x", input) + "  %y = diecast.fused_gemm %x, %w";
    if (window.isStack) {
      arguments += ", %ids: " + indices;
      body += "[%ids]";
    }
    if (shape.bias) {
      std::string bias = printTensor({window.n}, *shape.bias);
      arguments += ", %bias: " + bias;
      body += concat(" bias(%bias : ", bias, ")");
    }
    body += concat(" axis ", shape.axis, " offsets [0, 0] compute ",
                   printElement(shape.compute), " output ",
                   printElement(shape.output), " into %room : ", input, ", ",
                   stored, window.isStack ? ", " + indices : "");
  }

  std::string format = concat("<", weight.format.getName(), ">");
  return concat(
      "diecast.param @weight : ", printTensor(weight.shape, DType::F32),
      " channels [", join(shape.channelAxes, ", "), "] storage", format,
      " gather", format, " reduce<fp32> wire", format, " frozen\n",
      "func.func @op(%w: ", stored, " {diecast.buffer = @weight}", arguments,
      ") -> ", result,
      " attributes {diecast.stage = \"diecast-fuse\", diecast.ranks = 1} {\n",
      body, " -> ", result, "\n  return %y : ", result, "\n}\n");
}

} // namespace diecast
