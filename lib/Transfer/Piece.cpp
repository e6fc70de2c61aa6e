// Which rows of a tensor each sender sends, and the bytes that they make.

#include "diecast/Transfer/Piece.h"

#include "diecast/Support/Arithmetic.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"
#include "diecast/Transfer/Message.h"

#include <algorithm>
#include <utility>

namespace diecast::transfer {

static Error refuseRows(const Manifest::Tensor &tensor,
                        std::span<const Rows> bySender) {
  constexpr size_t mostShown = 8;
  std::string found;
  for (size_t sender = 0; sender < std::min(bySender.size(), mostShown);
       ++sender) {
    auto [first, count] = bySender[sender];
    found +=
        concat(sender ? ", " : "", count,
               count ? concat(" from row ", first) : "", " on sender ", sender);
  }
  return Error(concat("expected the senders to hold the ",
                      tensor.encoding.getNumRows(), " rows of '", tensor.name,
                      "' between them, found ", found,
                      bySender.size() > mostShown ? ", ..." : ""));
}

void assignRows(const Manifest::Tensor &tensor, std::span<Rows> bySender) {
  int64_t total = tensor.encoding.getNumRows(), next = 0;
  std::vector<Rows *> holders;
  for (Rows &rows : bySender) {
    if (rows.first == Rows::following)
      rows.first = rows.count == total ? 0 : next;
    if (rows.count == 0)
      continue;
    next = rows.first + rows.count;
    holders.push_back(&rows);
  }
  if (holders.empty() && total > 0)
    throw Error(concat("no sender was given '", tensor.name, "'",
                       tensor.isBuffer
                           ? "; a state_dict omits buffers that are not "
                             "persistent, so pass the module"
                           : ""));

  std::ranges::sort(holders, {},
                    [](Rows *rows) { return std::pair(rows->first, rows); });
  std::vector<Rows *> replicas;
  Rows last{0, 0};
  for (Rows *rows : holders) {
    if (*rows == last)
      replicas.push_back(rows);
    else if (rows->first == last.first + last.count)
      last = *rows;
    else
      throw refuseRows(tensor, bySender);
  }
  if (last.first + last.count != total)
    throw refuseRows(tensor, bySender);
  for (Rows *rows : replicas)
    rows->count = 0;
}

Piece::Piece(const Encoding &encoding, Rows rows) : rows(rows) {
  if (rows.count == 0)
    return;
  for (const PlaneLayout &plane : encoding.getPlanes())
    planes.push_back(plane.getForRows(rows.first, rows.count));
  PlaneLayout scales = encoding.getPlane(scalePlane);
  if (scales.getNumEntries() == 0)
    return;

  int64_t total = encoding.getNumRows(), end = rows.first + rows.count;
  bandRows = scales.bandRows;
  scalesPerBand = scales.columns;
  firstBand = rows.first / bandRows;
  endBand = divideUp(end, bandRows);
  int64_t firstOwn = divideUp(rows.first, bandRows);
  if (rows.first % bandRows != 0)
    sharedBands.push_back(firstBand);
  if (end % bandRows != 0 && end != total && firstOwn != endBand)
    sharedBands.push_back(endBand - 1);
}

int64_t Piece::getPosition(size_t plane) const {
  int64_t position = 0;
  for (const Stretch &earlier : std::span(planes).first(plane))
    position += roundUp(earlier.bytes, checksumBytes);
  return position;
}

int64_t Piece::getMessageBytes() const {
  return rows.count == 0 ? 0 : getPosition(planes.size()) + checksumBytes;
}

} // namespace diecast::transfer
