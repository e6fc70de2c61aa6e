// The inputs that a caller gives only between a step's two passes.

#include "Training/OutputGradients.h"

#include "diecast/Artifact/GpuABI.h"
#include "diecast/Support/Text.h"

#include <utility>

namespace diecast {

OutputGradients::OutputGradients(const schedule::Schedule &schedule,
                                 Backend &backend, size_t position,
                                 std::vector<TensorView> rooms)
    : schedule(schedule), backend(backend), position(position),
      isOnGpu(gpuabi::findTarget(schedule.target)), rooms(std::move(rooms)) {
  if (!isOnGpu)
    for (TensorView &room : this->rooms)
      room.data =
          memory.emplace_back(room.getByteSize(), "an output's gradient").get();
}

void OutputGradients::fill(size_t room, const void *data) const {
  if (isOnGpu) {
    auto input = std::ranges::find(schedule.inputs, rooms[room].name,
                                   &schedule::Input::name);
    return backend.setLateInput(position, input - schedule.inputs.begin(),
                                data);
  }
  int64_t bytes = rooms[room].getByteSize();
  if (data)
    std::copy_n(static_cast<const std::byte *>(data), bytes,
                memory[room].get());
  else
    std::fill_n(memory[room].get(), bytes, std::byte());
}

void OutputGradients::take(std::span<const TensorView> given) {
  for (const TensorView &tensor : given) {
    auto room = std::ranges::find(rooms, tensor.name, &TensorView::name);
    if (room == rooms.end())
      throw Error(concat("the backward pass takes no '", tensor.name, "'"));
    if (tensor.element.type != room->element.type ||
        tensor.shape != room->shape)
      throw Error(concat("expected '", tensor.name, "' to be ",
                         room->element.getName(), " ", printShape(room->shape),
                         ", found ", tensor.element.getName(), " ",
                         printShape(tensor.shape)));
    areZeros = false;
    fill(room - rooms.begin(), tensor.data);
  }
}

void OutputGradients::drop() {
  if (!std::exchange(areZeros, true))
    for (size_t room = 0; room < rooms.size(); ++room)
      fill(room, nullptr);
}

} // namespace diecast
