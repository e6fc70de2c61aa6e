// Matches tensors with the manifest, and guards a process's transport.

#include "diecast/Transfer/Transfer.h"

#include "diecast/Support/Text.h"

namespace diecast::transfer {

Endpoint::Endpoint(Manifest given, std::unique_ptr<Transport> transport,
                   int64_t threads)
    : manifest(std::move(given)),
      identity(getChecksum(toBytes(manifest.print()))),
      transport(std::move(transport)), pool(threads) {}

Rows Endpoint::getRows(const Shard &shard,
                       const Manifest::Tensor &tensor) const {
  const std::vector<int64_t> &shape = shard.view.shape,
                             &whole = tensor.encoding.shape;
  // PyTorch's empty shards do not all keep their other axes.
  if (!shape.empty() && shape[0] == 0)
    return {};
  Rows rows{shard.firstRow, shape.empty() ? 1 : shape[0]};
  if (shape.size() != whole.size() ||
      !(shape.empty() ||
        std::equal(shape.begin() + 1, shape.end(), whole.begin() + 1)))
    throw Error(concat("expected '", shard.view.name, "' to be ",
                       printShape(whole), " or some of its rows, found ",
                       printShape(shape)));
  int64_t first = rows.first == Rows::following ? 0 : rows.first;
  if (first < 0 || first > tensor.encoding.getNumRows() - rows.count)
    throw Error(concat("expected rows of '", shard.view.name, "', which is ",
                       printShape(whole), ", found ", rows.count, " from row ",
                       first));
  return rows;
}

void Endpoint::useTransport(const std::function<void()> &work) {
  std::scoped_lock lock(transportMutex);
  if (!breakdown.empty())
    throw Error(concat("the transport broke down earlier (", breakdown,
                       "); make new senders and receivers"));
  try {
    work();
  } catch (const std::exception &error) {
    if (!transport->startsAfresh())
      breakdown = error.what();
    throw;
  }
}

} // namespace diecast::transfer
