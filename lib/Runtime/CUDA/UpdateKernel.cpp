// Copies an Update's part, and its state unless the result lies there.

#include "CUDA/UpdateKernel.h"

#include "diecast/Support/Arithmetic.h"

#include <algorithm>

namespace diecast::cuda {

constexpr int64_t threads = 256;
constexpr int64_t mostBlocks = 1024;

/// In each row it writes `span` bytes from `begin`: the part's where that lies,
/// and the state's elsewhere. A thread moves `unit` bytes at a time, which is
/// 16, 4, 2 or 1, and `total` counts the bytes of all rows.
constexpr const char *updatePtx = R"(
.version 7.0
.target sm_80
.address_size 64
.visible .entry update_state(
    .param .u64 state, .param .u64 part, .param .u64 result,
    .param .u64 columns, .param .u64 first, .param .u64 count,
    .param .u64 begin, .param .u64 span, .param .u64 total, .param .u64 unit)
{
  .reg .pred %stop, %inPart, %wide, %word, %half, %byte;
  .reg .b32 %thread, %threads, %block, %blocks, %a, %b, %c, %d;
  .reg .b64 %state, %part, %result, %columns, %first, %count, %begin, %span;
  .reg .b64 %total, %unit, %at, %step, %row, %column, %offset, %from, %to;
  ld.param.u64 %state, [state];
  ld.param.u64 %part, [part];
  ld.param.u64 %result, [result];
  ld.param.u64 %columns, [columns];
  ld.param.u64 %first, [first];
  ld.param.u64 %count, [count];
  ld.param.u64 %begin, [begin];
  ld.param.u64 %span, [span];
  ld.param.u64 %total, [total];
  ld.param.u64 %unit, [unit];
  setp.eq.u64 %wide, %unit, 16;
  setp.eq.u64 %word, %unit, 4;
  setp.eq.u64 %half, %unit, 2;
  setp.eq.u64 %byte, %unit, 1;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  cvt.u64.u32 %at, %thread;
  mul.lo.u64 %at, %at, %unit;
  mul.wide.u32 %step, %blocks, %threads;
  mul.lo.u64 %step, %step, %unit;
NEXT:
  setp.ge.u64 %stop, %at, %total;
  @%stop bra DONE;
  div.u64 %row, %at, %span;
  mul.lo.u64 %column, %row, %span;
  sub.u64 %column, %at, %column;
  add.u64 %column, %column, %begin;
  mad.lo.u64 %offset, %row, %columns, %column;
  add.u64 %to, %result, %offset;
  add.u64 %from, %state, %offset;

  sub.u64 %column, %column, %first;
  setp.lt.u64 %inPart, %column, %count;
  mad.lo.u64 %offset, %row, %count, %column;
  @%inPart add.u64 %from, %part, %offset;

  @%wide ld.global.v4.u32 {%a, %b, %c, %d}, [%from];
  @%wide st.global.v4.u32 [%to], {%a, %b, %c, %d};
  @%word ld.global.u32 %a, [%from];
  @%word st.global.u32 [%to], %a;
  @%half ld.global.u16 %a, [%from];
  @%half st.global.u16 [%to], %a;
  @%byte ld.global.u8 %a, [%from];
  @%byte st.global.u8 [%to], %a;
  add.u64 %at, %at, %step;
  bra NEXT;
DONE:
  ret;
}
)";

UpdateKernel::UpdateKernel(const Device &device) {
  std::tie(module, function) = device.loadOwnKernel(updatePtx, "update_state");
}

void UpdateKernel::bind(const PlannedUpdate &update,
                        const std::vector<CUdeviceptr> &addresses,
                        KernelCall &call) const {
  uint64_t state = addresses[update.state], part = addresses[update.part],
           result = addresses[update.result];
  uint64_t columns = update.columns, first = update.first, count = update.count;
  uint64_t begin = result == state ? first : 0;
  uint64_t span = result == state ? count : columns;
  uint64_t total = update.rows * span;
  call.function =
      total == 0 || update.holdsPart(addresses) ? nullptr : function;
  if (!call.function)
    return;
  uint64_t all = state | part | result | columns | first | count;
  uint64_t unit = all % 16 == 0 ? 16 : all % 4 == 0 ? 4 : all % 2 == 0 ? 2 : 1;
  call.blocks = std::min(divideUp(int64_t(total / unit), threads), mostBlocks);
  call.threads = threads;
  call.arguments = {state, part,  result, columns, first,
                    count, begin, span,   total,   unit};
}

} // namespace diecast::cuda
