// Chooses the files that come along from a checkpoint's folder.

#include "Companions.h"

#include "ConfigKeys.h"
#include "EarlierOutput.h"
#include "diecast/Artifact/Origin.h"
#include "diecast/Checkpoint/Config.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Folders.h"
#include "diecast/Support/Text.h"

#include <regex>

#include <unistd.h>

namespace fs = std::filesystem;

namespace diecast {
namespace {

bool isSameModel(Json a, Json b) {
  return !(a["model_type"].is_null() && a["_class_name"].is_null()) &&
         std::ranges::all_of(std::array{"model_type", "_class_name",
                                        "hidden_size", "num_hidden_layers",
                                        "text_config"},
                             [&](const char *key) { return a[key] == b[key]; });
}

/// True for the names under which libraries save a whole model, and their
/// indexes. These formats are not read, so a name is all there is to go by.
bool namesWholeModel(const std::string &name) {
  static const std::regex pattern(
      R"(((diffusion_)?(pytorch_|tf_|flax_|rust_|openvino_)?model|consolidated))"
      R"(([-.].*)?\.(bin|pt|pth|ckpt|h5|msgpack|ot|xml)(\.index.*\.json)?)"
      R"(|.*model.*\.onnx.*|.*\.(gguf|tflite|mlpackage))"
      R"(|consolidated.*\.safetensors|.*\.safetensors\.index.*\.json)");
  return std::regex_match(name, pattern);
}

bool isToolState(const std::string &name) {
  static const std::set<std::string> names{".cache",       ".DS_Store", ".git",
                                           ".huggingface", ".hg",       ".svn"};
  return names.contains(name) || name.starts_with("._");
}

class Lister {
public:
  Lister(const SavedWeights &saved, const std::set<fs::path> &read,
         const fs::path &output)
      : root(saved.folder), read(read), output(output),
        config(readConfigIfAny(root)) {
    for (const std::optional<SavedTensor> &tensor : saved.tensors)
      for (size_t i = 0; tensor && i < tensor->getParts().size(); ++i) {
        const SavedPart &part = tensor->getParts()[i];
        shapes[part.name] = shapes[part.codes.name] = part.codes.shape;
      }
  }

  Companions list() {
    // These describe the formats that the weights had before.
    stale = {"hf_quant_config.json", "quantize_config.json"};
    std::error_code code;
    if (fs::exists(root / modelFileName, code))
      stale.insert({modelFileName, "policy.yaml", scheduleFileName,
                    libraryFileName, ptxFileName, cubinFileName,
                    constantsFileName});
    addFolder("", /*isOtherModel=*/false);
    return std::move(found);
  }

private:
  /// True if most of its tensors are ones that the model takes.
  bool repeatsWeights(const fs::path &file) const {
    if (file.extension() != ".safetensors")
      return false;
    try {
      std::vector<FileTensor> tensors = openSafetensors(file);
      return 2 * std::ranges::count_if(tensors,
                                       [&](const FileTensor &tensor) {
                                         auto shape = shapes.find(tensor.name);
                                         return shape != shapes.end() &&
                                                shape->second == tensor.shape;
                                       }) >=
             std::max<int64_t>(std::ssize(tensors), 1);
    } catch (const Error &) {
      return false;
    }
  }

  /// A subfolder with a config of its own holds a model. That is this one
  /// again (`onnx`, `checkpoint-500`), or another part (`2_Dense`), whose
  /// weights are no copy whatever their names.
  void addSubfolder(const fs::path &name, bool isOtherModel) {
    std::error_code code;
    fs::path place = fs::canonical(root / name, code);
    Json own = readConfigIfAny(place);
    bool leadsRound = std::ranges::any_of(open, [&](const fs::path &outer) {
      return *outer.lexically_relative(place).begin() != "..";
    });
    if (leadsRound || isSameModel(own, config) ||
        !EarlierOutput(place, name).getFiles().empty())
      found.leftOut.insert(name.string() + "/");
    else
      addFolder(name, isOtherModel || !own.is_null());
  }

  void addFolder(const fs::path &folder, bool isOtherModel) {
    std::error_code code;
    if (access((root / folder).c_str(), R_OK | X_OK) != 0)
      throw Error(concat("cannot list '", (root / folder).string(),
                         "': ", printSystemError(errno)));
    open.push_back(fs::canonical(root / folder, code));
    for (const std::string &leaf : listNames(root / folder)) {
      fs::path name = folder / leaf, path = root / name;
      bool isTemporary =
          leaf.starts_with('.') && leaf.find(".diecast-") != std::string::npos;
      if (name == configFileName || isTemporary || isSameFile(path, output) ||
          read.contains(path.lexically_normal()))
        continue;
      bool isFolder = fs::is_directory(path, code);
      if (isToolState(leaf) || stale.contains(name) || isEntryPoint(name) ||
          !(isFolder || fs::is_regular_file(path, code)) ||
          (!isOtherModel && (namesWholeModel(leaf) || repeatsWeights(path))))
        found.leftOut.insert(name.string() + (isFolder ? "/" : ""));
      else if (isFolder)
        addSubfolder(name, isOtherModel);
      else
        found.copied.insert(name);
    }
    open.pop_back();
  }

  const fs::path &root;
  const std::set<fs::path> &read;
  const fs::path &output;
  Json config;
  /// Of the tensors that the model takes, by its names and the checkpoint's.
  std::map<std::string, std::vector<int64_t>> shapes;
  std::set<std::string> stale;
  /// The folders that are being listed, without links.
  std::vector<fs::path> open;
  Companions found;
};

} // namespace

Companions listCompanions(const SavedWeights &saved,
                          const std::set<fs::path> &read,
                          const fs::path &output) {
  return Lister(saved, read, output).list();
}

} // namespace diecast
