// The C API of weight transfer.

#include "diecast-c/Transfer.h"

#include "Boundary.h"
#include "TransferLinks.h"
#include "diecast/Support/Text.h"
#include "diecast/Transfer/Transfer.h"

using namespace diecast;
using namespace diecast::transfer;
using capi::guard;
using capi::require;

struct DiecastManifest {
  Manifest manifest;
  /// The planes of each tensor.
  std::vector<std::vector<TensorView>> views;
};

struct DiecastSender : Sender {
  using Sender::Sender;
  std::string warnings;
};

struct DiecastReceiver : Receiver {
  using Receiver::Receiver;
};

/// It keeps a typo from exhausting memory.
constexpr int64_t largestCount = 1 << 16;

static int64_t checkRange(const char *what, int64_t value, int64_t least,
                          int64_t most) {
  if (value < least || value > most)
    throw Error(concat("expected ", what, " from ", least, " to ", most,
                       ", found ", value));
  return value;
}

static double checkSeconds(double seconds) {
  if (!(seconds >= 0))
    throw Error(concat("expected a time-out of 0 s or more, found ", seconds));
  return seconds;
}

static std::unique_ptr<Transport>
openTransport(const DiecastTransferOptions &options, bool isSender) {
  Party party{checkRange("senders", options.senders, 1, largestCount),
              checkRange("receivers", options.receivers, 1, largestCount), 0,
              options.timeout};
  if (!(party.timeout > 0))
    throw Error(concat("expected a positive time-out, found ", party.timeout));
  party.rank =
      isSender
          ? checkRange("a sender's rank", options.rank, 0, party.senders - 1)
          : party.senders + checkRange("a receiver's rank", options.rank, 0,
                                       party.receivers - 1);
  std::string name = capi::toString(options.transport);
  std::string folder = capi::toString(options.folder);
  if (name == "mpi")
    return openMpi(party);
  if (!options.links && name != "files" && name != "nccl")
    throw Error("expected the transport files, mpi or nccl, found '" + name +
                "'");
  if (folder.empty())
    throw Error("expected a folder for the transport, found an empty name");
  if (options.links)
    return capi::openForeignLinks(party, folder, *options.links);
  return name == "files"
             ? openFiles(party, folder)
             : openNccl(party, folder, options.device, options.simulate);
}

template <typename End>
static DiecastError *create(const DiecastManifest *manifest,
                            const DiecastTransferOptions *options,
                            End **result) {
  return guard([&] {
    End *&end = require(result, "a place for the result");
    const Manifest &given = require(manifest, "a manifest").manifest;
    int64_t threads = checkRange("threads", require(options, "options").threads,
                                 1, largestCount);
    end = new End(given,
                  openTransport(*options, std::is_same_v<End, DiecastSender>),
                  threads);
  });
}

static std::vector<Shard> toShards(const DiecastTensor *tensors,
                                   const int64_t *firstRows, int64_t count) {
  std::vector<Shard> shards;
  for (TensorView &view : capi::unwrap(tensors, count))
    shards.push_back({std::move(view),
                      firstRows ? firstRows[shards.size()] : Rows::following});
  return shards;
}

/// This API has a place for a tensor's data, and one for its scales.
static void checkPlanes(const Manifest::Tensor &tensor) {
  if (Format format = tensor.encoding.format; format.getNumPlanes() > 2)
    throw Error(concat("'", tensor.name, "' is ", format.getName(),
                       ", which has more than data and scales; fill a tensor "
                       "with its values instead"));
}

DiecastError *diecastManifestCreate(const char *text, int64_t bytes,
                                    const char *name,
                                    DiecastManifest **result) {
  return guard([&] {
    DiecastManifest *&made = require(result, "a place for the result");
    capi::checkGiven(text, "a manifest's text");
    size_t size = checkRange("a size", bytes, 0, INT64_MAX);
    DiecastManifest read{Manifest::parse({text, size}, capi::toString(name)),
                         {}};
    for (const Manifest::Tensor &tensor : read.manifest.getTensors()) {
      const Encoding &encoding = tensor.encoding;
      std::vector<TensorView> &planes = read.views.emplace_back();
      for (size_t plane = 0; plane < encoding.format.getNumPlanes(); ++plane)
        planes.push_back(viewPlane(tensor.name, encoding, plane));
    }
    made = new DiecastManifest(std::move(read));
  });
}

void diecastManifestDestroy(DiecastManifest *manifest) { delete manifest; }

DiecastError *diecastManifestGetTensor(const DiecastManifest *manifest,
                                       const char *name, DiecastTensor *data,
                                       DiecastTensor *scales) {
  return guard([&] {
    const auto &[read, views] = require(manifest, "a manifest");
    size_t index = read.find(capi::toString(name));
    capi::checkGiven(scales, "a place for the scales");
    checkPlanes(read.getTensors()[index]);
    const std::vector<TensorView> &planes = views[index];
    require(data, "a place for the data") = capi::wrap(planes[codesPlane]);
    *scales = planes.size() > scalePlane ? capi::wrap(planes[scalePlane])
                                         : DiecastTensor{};
  });
}

DiecastError *diecastSenderCreate(const DiecastManifest *manifest,
                                  const DiecastTransferOptions *options,
                                  DiecastSender **result) {
  return create(manifest, options, result);
}

DiecastError *diecastReceiverCreate(const DiecastManifest *manifest,
                                    const DiecastTransferOptions *options,
                                    DiecastReceiver **result) {
  return create(manifest, options, result);
}

void diecastSenderDestroy(DiecastSender *sender) { delete sender; }

void diecastReceiverDestroy(DiecastReceiver *receiver) { delete receiver; }

DiecastError *diecastSenderSend(DiecastSender *sender, int64_t version,
                                const DiecastTensor *tensors,
                                const int64_t *firstRows, int64_t count) {
  return guard([&] {
    require(sender, "a sender").warnings.clear();
    for (const std::string &warning :
         sender->send(version, toShards(tensors, firstRows, count)))
      sender->warnings += warning + "\n";
  });
}

const char *diecastSenderGetWarnings(const DiecastSender *sender) {
  return sender ? sender->warnings.c_str() : "";
}

DiecastError *diecastReceiverPoll(DiecastReceiver *receiver, double seconds,
                                  bool *result) {
  return guard([&] {
    bool &isThere = require(result, "a place for the result");
    isThere = require(receiver, "a receiver").poll(checkSeconds(seconds));
  });
}

DiecastError *diecastReceiverReceive(DiecastReceiver *receiver, double seconds,
                                     int64_t *version) {
  return guard([&] {
    int64_t &number = require(version, "a place for the version");
    number = require(receiver, "a receiver").receive(checkSeconds(seconds));
  });
}

int64_t diecastReceiverGetVersion(const DiecastReceiver *receiver) {
  return receiver ? receiver->getVersion().value_or(-1) : -1;
}

DiecastError *diecastReceiverFill(const DiecastReceiver *receiver,
                                  const DiecastTensor *tensors,
                                  const int64_t *firstRows, int64_t count,
                                  int64_t *version) {
  return guard([&] {
    int64_t &number = require(version, "a place for the version");
    number = require(receiver, "a receiver")
                 .fill(toShards(tensors, firstRows, count));
  });
}

DiecastError *diecastReceiverRead(const DiecastReceiver *receiver,
                                  const char *name, void *data, void *scales) {
  return guard([&] {
    const Manifest::Tensor &tensor =
        require(receiver, "a receiver").getTensor(capi::toString(name));
    checkPlanes(tensor);
    if (tensor.encoding.getNumElements() > 0)
      capi::checkGiven(data, "memory for the data");
    if (tensor.encoding.getNumScales() > 0)
      capi::checkGiven(scales, "memory for the scales");
    receiver->read(tensor.name, {data, scales});
  });
}
