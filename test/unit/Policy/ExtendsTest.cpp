// Tests policies that extend files and presets.

#include "PolicyFixture.h"
#include "Support/Testing.h"

namespace diecast::policy {
namespace {

class Extends : public test::FolderTest {
protected:
  /// `text` starts on line 2.
  void write(const std::string &name, const std::string &text) {
    std::filesystem::create_directories(
        std::filesystem::path(at(name)).parent_path());
    writeFile(at(name), "version: 1\n" + text);
  }

  /// Of a model with one Linear, `fc`.
  llvm::Expected<Decisions> decide(const std::string &file) {
    llvm::Expected<Policy> policy = loadPolicy(file);
    if (!policy)
      return policy.takeError();
    return resolve(*policy, {.classes = {{"fc", {"Linear"}}},
                             .tensors = {{.names = {"fc.weight"}}},
                             .uses = {{.kind = Kind::Weight}}});
  }

  /// The weight's storage, and the file and line that chose it.
  std::string storage(const std::string &file) {
    llvm::Expected<Decisions> decisions = decide(file);
    if (!decisions)
      return toString(decisions.takeError());
    Decisions::Tensor &tensor = decisions->tensors.front();
    const Place &place = tensor.choices["storage"];
    return tensor.storage.getName() + " " + place.file + ":" +
           std::to_string(place.line);
  }

  Strings faults(const std::string &name) {
    return getMessages(decide(at(name)).takeError());
  }
};

const std::string bf16 = "rules: [{kind: weight, storage: bf16}]\n";
const std::string fp16 = "rules: [{kind: weight, storage: fp16}]\n";

TEST_F(Extends, BasesComeFirstAndInOrder) {
  write("a.yaml", bf16);
  write("b.yaml", "\n" + fp16);
  write("p.yaml", "extends: [a.yaml, b.yaml]");
  EXPECT_EQ(storage(at("p.yaml")), "fp16 " + at("b.yaml:3"));
  write("p.yaml", "extends: [b.yaml, a.yaml]");
  EXPECT_EQ(storage(at("p.yaml")), "bf16 " + at("a.yaml:2"));
  write("p.yaml", fp16 + "extends: a.yaml");
  EXPECT_EQ(storage(at("p.yaml")), "fp16 " + at("p.yaml:2"));
  write("p.yaml", fp16 + "extends: []");
  EXPECT_EQ(storage(at("p.yaml")), "fp16 " + at("p.yaml:2"));
}

TEST_F(Extends, PathsStartAtTheFileThatNamesThem) {
  write("base.yaml", fp16);
  write("team/base.yaml", bf16);
  write("team/all.yaml", "extends: base.yaml");
  write("p.yaml", "extends: team/all.yaml");
  EXPECT_EQ(storage(at("p.yaml")), "bf16 " + at("team/base.yaml:2"));
  write("team/all.yaml", "extends: " + at("base.yaml"));
  EXPECT_EQ(storage(at("p.yaml")), "fp16 " + at("base.yaml:2"));
}

TEST_F(Extends, ASharedBaseIsAppliedOnce) {
  write("base.yaml", bf16);
  write("a.yaml", fp16 + "extends: base.yaml");
  write("b.yaml", "extends: ./base.yaml");
  write("p.yaml", "extends: [a.yaml, b.yaml]");
  EXPECT_EQ(storage(at("p.yaml")), "fp16 " + at("a.yaml:2"));
}

TEST_F(Extends, AFileHidesAPresetButAFolderDoesNot) {
  const std::string preset = "fp8_e4m3 presets/accelerate.yaml:4";
  EXPECT_EQ(storage("accelerate"), preset);
  write("accelerate/p.yaml", "extends: [diffusers]");
  write("p.yaml", "extends: accelerate");
  EXPECT_EQ(storage(at("p.yaml")), preset);
  // A preset's own bases are presets, whatever lies around.
  write("accelerate/accelerate", bf16);
  EXPECT_EQ(storage(at("accelerate/p.yaml")), preset);
  write("accelerate/p.yaml", "extends: accelerate");
  EXPECT_EQ(storage(at("accelerate/p.yaml")),
            "bf16 " + at("accelerate/accelerate:2"));
}

TEST_F(Extends, UnknownNamesGetTheNearest) {
  write("team/base.yaml", bf16);
  write("p.yaml", "extends:\n- difusers\n- team/bsae.yaml\n- {a: b}");
  EXPECT_THAT(faults("p.yaml"),
              ElementsAre(AllOf(StartsWith(at("p.yaml:3:3: cannot read")),
                                HasSubstr("the nearest is 'diffusers'")),
                          AllOf(StartsWith(at("p.yaml:4:3: cannot read")),
                                HasSubstr("the nearest is 'team/base.yaml'")),
                          StartsWith(at("p.yaml:5:3: expected a string"))));
  for (const char *name : {"fp8_inference", "fp8", "fp8-inference.yaml"})
    EXPECT_THAT(storage(name), HasSubstr("the nearest is 'fp8-inference'"));
}

TEST_F(Extends, ACycleIsSpeltOut) {
  write("a.yaml", "extends: b.yaml");
  write("b.yaml", "extends: ./a.yaml");
  write("p.yaml", "extends: a.yaml");
  EXPECT_THAT(faults("p.yaml"),
              ElementsAre(StartsWith(at("b.yaml:2:10: 'extends' forms a ") +
                                     "cycle: " + at("a.yaml -> ") +
                                     at("b.yaml -> ") + at("./a.yaml"))));
}

TEST_F(Extends, FaultsNameTheirOwnFiles) {
  for (std::string rule :
       {"{kind: wieght, storage: bf16}", "{name: absent, storage: bf16}"}) {
    write("a.yaml", "rules: [" + rule + "]");
    write("p.yaml", "rules: [" + rule + "]\nextends: a.yaml");
    EXPECT_THAT(faults("p.yaml"), ElementsAre(StartsWith(at("a.yaml:2:16:")),
                                              StartsWith(at("p.yaml:2:16:"))));
  }
}

TEST_F(Extends, ReplacingARuleOfABaseIsNoMistake) {
  write("a.yaml", bf16);
  for (const char *base : {"a.yaml", "accelerate"}) {
    write("p.yaml", fp16 + "extends: " + base);
    EXPECT_THAT(cantFail(decide(at("p.yaml"))).warnings, IsEmpty());
  }
}

} // namespace
} // namespace diecast::policy
