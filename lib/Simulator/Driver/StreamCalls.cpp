// The driver's calls for streams and events.

#include "Driver/Machine.h"

using namespace diecast::simulator;

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    requireValue(flags <= CU_STREAM_NON_BLOCKING, "unknown flags ", flags);
    at(stream) = machine.streams.add(std::make_shared<Stream>(
        machine.getCurrent().device, flags == CU_STREAM_DEFAULT));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&](Machine &machine) {
    machine.streams.remove(stream);
    machine.captures.erase(stream);
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return call(__func__, [&](Machine &machine) {
    require(!isLegacy(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the NULL stream cannot be captured");
    machine.streams.get(stream);
    require(machine.captures.try_emplace(stream).second,
            CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return call(__func__, [&](Machine &machine) {
    at(graph) = nullptr;
    auto capture = machine.captures.extract(stream);
    require(!capture.empty(), CUDA_ERROR_ILLEGAL_STATE,
            "the stream is not being captured");
    require(!capture.mapped().isSpoilt, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "a call failed during the capture");
    *graph = machine.graphs.add(std::make_shared<Graph>());
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return call(__func__, [&](Machine &machine) {
    const Capture *capture = machine.findCapture(stream);
    if (!capture)
      machine.getStream(stream);
    require(!capture || !isLegacy(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            "the NULL stream would wait for one that is being captured");
    at(status) = !capture            ? CU_STREAM_CAPTURE_STATUS_NONE
                 : capture->isSpoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return call(__func__, [&](Machine &machine) {
    require(machine.scheduler.poll(machine.markIdle(stream)),
            CUDA_ERROR_NOT_READY, "the work has not finished");
    // A host that polls until now has waited.
    machine.counters.count(&Counters::Calls::synchronizations);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&](Machine &machine) {
    machine.wait(machine.markIdle(stream));
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    requireValue(flags == CU_EVENT_WAIT_DEFAULT, "unknown flags ", flags);
    auto wait = std::make_unique<Operation>();
    wait->after = {machine.events.get(event)->mark};
    machine.enqueue(stream, std::move(wait));
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return call(__func__, [&](Machine &machine) {
    require(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)),
            CUDA_ERROR_NOT_SUPPORTED, "event flags ", flags,
            " are not simulated");
    at(event) = machine.events.add(
        std::make_shared<Event>(machine.getCurrent().device));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__,
              [&](Machine &machine) { machine.events.remove(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream streamHandle) {
  return call(__func__, [&](Machine &machine) {
    Event &event = *machine.events.get(handle);
    const auto &stream = machine.getStream(streamHandle);
    require(event.device == stream->device, CUDA_ERROR_INVALID_HANDLE,
            "expected an event of the stream's device, ", stream->device,
            ", found one of device ", event.device);
    // Recording is work too, and so takes its turn with the NULL stream.
    if (stream->isBlocking)
      machine.enqueue(streamHandle, std::make_unique<Operation>());
    event.mark = markEnd(stream);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&](Machine &machine) {
    machine.wait({machine.events.get(event)->mark});
  });
}
