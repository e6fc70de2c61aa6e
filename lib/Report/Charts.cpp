// Draws the map of bytes and the plot of errors in a report's HTML form.

#include "Charts.h"

#include "Fold.h"
#include "Tables.h"
#include "diecast/Support/Layers.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace diecast;

std::string diecast::getColourClass(StringRef name) {
  std::optional<Format> format = Format::parse(name);
  if (!format)
    return "exact";
  if (isPlainFloat(format->element))
    return name.str();
  if (format->isScaled() && format->getPlane(scalePlane).type == DType::E8M0)
    return "mx";
  return format->isScaled() ? name.split(':').second.str() : "unscaled";
}

/// The module that holds a parameter, or the parameter if the root does.
static StringRef getOwner(StringRef name) { return name.rsplit('.').first; }

namespace {

struct Box {
  double x = 0, y = 0, width = 0, height = 0;
};

struct Tile {
  std::string name;
  StringRef format;
  int64_t bytes = 0;
  Box box = {};
};

} // namespace

/// Fills `box` with tiles, the largest first. Each strip takes tiles for as
/// long as that makes them squarer.
static void layOut(MutableArrayRef<Tile> tiles, Box box, double total) {
  double areaOfByte = box.width * box.height / total;
  while (!tiles.empty()) {
    bool isColumn = box.width >= box.height;
    double length = isColumn ? box.height : box.width;
    double thickness = 0, worst = INFINITY;
    size_t count = 0;
    for (; count < tiles.size(); ++count) {
      double area = tiles[count].bytes * areaOfByte;
      double thicker = thickness + area / length, square = thicker * thicker;
      double aspect =
          std::max(tiles.front().bytes * areaOfByte / square, square / area);
      if (aspect > worst)
        break;
      worst = aspect;
      thickness = thicker;
    }
    double offset = 0;
    for (Tile &tile : tiles.take_front(count)) {
      double extent = tile.bytes * areaOfByte / thickness;
      tile.box = isColumn ? Box{box.x, box.y + offset, thickness, extent}
                          : Box{box.x + offset, box.y, extent, thickness};
      offset += extent;
    }
    (isColumn ? box.x : box.y) += thickness;
    (isColumn ? box.width : box.height) -= thickness;
    tiles = tiles.drop_front(count);
  }
}

void diecast::drawByteMap(const Report &report, Markup &page) {
  if (report.bytes == 0)
    return;
  std::vector<Foldable> items;
  llvm::MapVector<StringRef, int64_t> bytesOfFormat;
  for (const Report::Parameter &parameter : report.parameters) {
    items.push_back({getOwner(parameter.name).str(), {parameter.storage}});
    bytesOfFormat[parameter.storage] += parameter.bytes;
  }
  std::vector<Tile> tiles;
  for (const Fold &fold : foldLayers(items)) {
    Tile tile{fold.name, report.parameters[fold.members.front()].storage};
    for (size_t member : fold.members)
      tile.bytes += report.parameters[member].bytes;
    if (tile.bytes > 0)
      tiles.push_back(std::move(tile));
  }
  std::ranges::sort(tiles, {}, [](const Tile &tile) {
    return std::tuple(-tile.bytes, StringRef(tile.name), tile.format);
  });
  // Less wide than the page shows it, since tiles hold lines of text.
  constexpr Box whole{0, 0, 1.5, 1};
  layOut(tiles, whole, report.bytes);

  auto getShare = [&](int64_t bytes) {
    return describeShare(static_cast<double>(bytes) / report.bytes);
  };
  page.write("<section><h2>Bytes by module and format</h2><ul class=legend>\n");
  for (auto [format, bytes] : bytesOfFormat)
    page.write(
        "<li><span class='format {0}'>{1}</span> {2} &middot; {3}</li>\n",
        getColourClass(format), format, describeBytes(bytes), getShare(bytes));
  page.write("</ul><div class=map>\n");
  for (const auto &[name, format, bytes, box] : tiles) {
    // A small tile has room for the last part of its name alone.
    size_t leaf = name.rfind('.', name.find_last_not_of("0123456789{},-.")) + 1;
    page.write("<div class='tile {0}' style='left:{1:F3}%;top:{2:F3}%;"
               "width:{3:F3}%;height:{4:F3}%' title=\"{5}: {6} in {7}, {8}\">"
               "<p><span>{9}</span><b>{10}</b> <small>{6} &middot; "
               "{8}</small></p></div>\n",
               getColourClass(format), 100 * box.x / whole.width, 100 * box.y,
               100 * box.width / whole.width, 100 * box.height, name,
               describeBytes(bytes), format, getShare(bytes),
               name.substr(0, leaf), name.substr(leaf));
  }
  page.write("</div></section>\n");
}

/// A name up to its first index, or else its module.
static StringRef getLayer(StringRef name) {
  std::vector<std::string_view> numbers = findLayerNumbers(name);
  return numbers.empty()
             ? getOwner(name)
             : name.take_front(StringRef(numbers.front()).end() - name.begin());
}

/// `layers.3` for `model.layers.3`, and `lm_head` for `model.lm_head`.
static StringRef getLabel(StringRef layer) {
  auto [rest, last] = layer.rsplit('.');
  if (last.empty() || !llvm::all_of(last, llvm::isDigit))
    return last.empty() ? layer : last;
  return layer.substr(rest.rfind('.') + 1);
}

void diecast::drawErrorPlot(const Report &report, Markup &page) {
  struct Dot {
    const Report::Parameter *parameter;
    Report::Damage damage;
  };
  llvm::MapVector<StringRef, std::vector<Dot>> layers;
  SetVector<StringRef> formats;
  int64_t numExact = 0;
  double least = INFINITY, most = 0;
  for (const Report::Parameter &parameter : report.parameters) {
    if (!parameter.damage)
      continue;
    double error = parameter.damage->error;
    numExact += error == 0;
    if (error == 0)
      continue;
    layers[getLayer(parameter.name)].push_back({&parameter, *parameter.damage});
    formats.insert(parameter.gather);
    least = std::min(least, error);
    most = std::max(most, error);
  }
  if (layers.empty() && numExact == 0)
    return;
  page.write("<section><h2>Error by layer</h2><p class=hint>A dot is one "
             "tensor's relative error after storage and gather. Tensors that "
             "stay exact, {0} here, have none.</p>\n",
             numExact);
  if (layers.empty())
    return page.write("</section>\n");

  page.write("<ul class=legend>");
  for (StringRef format : formats)
    page.write("<li><span class='format {0}'>{1}</span></li>",
               getColourClass(format), format);
  // Widths are shares and heights are pixels, so that text keeps its size.
  constexpr double height = 220;
  constexpr size_t mostLabels = 24;
  int low = std::floor(std::log10(least));
  int high = std::max<int>(std::ceil(std::log10(most)), low + 1);
  auto getY = [&](double error) {
    return height * (high - std::log10(error)) / (high - low);
  };
  page.write("</ul><div class=plot><svg role=img "
             "aria-label='Relative error of each tensor, by layer' "
             "width='100%' height='{0:F0}'>\n",
             height);
  double band = 100.0 / layers.size();
  for (auto [index, layer] : llvm::enumerate(layers)) {
    if (index % 2)
      page.write("<rect x='{0:F3}%' width='{1:F3}%' height='100%'/>",
                 index * band, band);
    if (index % llvm::divideCeil(layers.size(), mostLabels) == 0)
      page.write(
          "<svg x='{0:F3}%' y='{1:F0}'><text class=layer>{2}</text></svg>\n",
          (index + 0.5) * band, height + 12, getLabel(layer.first));
  }
  for (int power = low; power <= high; ++power)
    for (int digit : {1, 2, 5})
      if (double tick = digit * std::pow(10.0, power);
          digit == 1 || (power < high && high - low <= 3))
        page.write("<line x2='100%' y1='{0:F1}' y2='{0:F1}'/>"
                   "<text x='-8' y='{0:F1}'>{1}</text>\n",
                   getY(tick), describeShare(tick));
  for (auto [index, layer] : llvm::enumerate(layers))
    for (auto [place, dot] : llvm::enumerate(layer.second))
      page.write("<circle class={0} cx='{1:F3}%' cy='{2:F1}' r='3.5'><title>"
                 "{3}: error {4}, clipped {5}, zeroed {6}</title></circle>\n",
                 getColourClass(dot.parameter->gather),
                 (index + (place + 1.0) / (layer.second.size() + 1)) * band,
                 getY(dot.damage.error), dot.parameter->name,
                 describeShare(dot.damage.error),
                 describeShare(dot.damage.clipped),
                 describeShare(dot.damage.zeroed));
  page.write("</svg></div></section>\n");
}
