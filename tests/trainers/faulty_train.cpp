// rebatch-train, with faults put in through the engine's seams. Orders are files in the folder $TEST_FAULTS:
//   refuse-RANK     N: the Nth allocation from now on in a pass fails, once
//   budget          N: a pass may use N bytes, for as long as the file is there
//   hang-RANK       the next pass never ends
//   throw-RANK      TEXT: the next pass throws it
//   nan             N: the next N passes of rank 0 give a loss that is not a number
//   hog-validation  N: validating more than N examples at once takes a gigabyte, outside the allocator
//   hog             N: training on more than N examples at once takes a gigabyte in the same way; if N is 0,
//                   recomputing cures that
//   hog-samples     N: sampling more than N examples at once fails to allocate
//   two-updates     a model of one optimiser moves it twice a step
//   watch-first-passes  a rank that makes a pass for the loss's statistics leaves the file first-pass-RANK
//   early-hang-RANK   the next such pass never ends
//   late-refuse-RANK  STEP: a pass of that step's last update fails to allocate once it has done all its work
//   late-hang-RANK  STEP: that pass never ends
//   late-slow-RANK  STEP: that pass takes half a second longer
//   full-gpu        "open" or "infer": there seems to be a GPU, and an allocation on it fails at that point
//   bad-validation  the validation loss is a hundred times too large
//   slow            N: each pass takes N milliseconds longer
//   disk-full       TEXT: writes to states whose path holds it fail
//   slow-disk       writes to states crawl
// With resources.device = "cuda" it runs on the GPU, where "refuse" does nothing.
#include <ATen/ATen.h>
#include <unistd.h>

#include <thread>

#include "common/environment.h"
#include "tests/trainers/odd_model.h"
#include "trainers/engine/program.h"
#include "trainers/models/all.h"
#include "trainers/nn/backward.h"

namespace rebatch {
namespace {

fs::path order_file(const std::string& name) {
  return fs::path(env_text("TEST_FAULTS").value_or("/nonexistent")) / name;
}

std::optional<std::string> standing_order(const std::string& name) { return read_file(order_file(name)); }

std::optional<std::string> take_own_order(const std::string& name) {
  const std::string own = name + "-" + env_text("RANK").value_or("0");
  auto order = standing_order(own);
  if (order) fs::remove(order_file(own));
  return order;
}

bool take_order_for_step(const std::string& name, std::int64_t step) {
  return standing_order(name + "-" + env_text("RANK").value_or("0")) == std::to_string(step) &&
         take_own_order(name);
}

bool is_over(const std::string& order, Batch batch) {
  const auto most = standing_order(order);
  return most && std::ssize(batch) > std::stoll(*most);
}

void hog_memory() {
  const std::string hog(kGiB, 'x');
  std::this_thread::sleep_for(std::chrono::seconds(60));
  write_all(STDERR_FILENO, hog);
}

class RefusingAllocator : public c10::Allocator {
 public:
  static inline thread_local bool in_pass = false;
  static inline std::int64_t countdown = 0;

  c10::DataPtr allocate(std::size_t size) override {
    if (in_pass && size > 0 && countdown > 0 && --countdown == 0) {
      refused = true;
      throw std::bad_alloc();
    }
    return real_->allocate(size);
  }
  c10::DeleterFnPtr raw_deleter() const override { return real_->raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }

  bool refused = false;

 private:
  c10::Allocator* real_ = c10::GetAllocator(at::kCPU);
};

class FaultyDevice : public Device {
 public:
  explicit FaultyDevice(std::unique_ptr<Device> real) : real_(std::move(real)) {
    if (real_->id().is_cpu()) c10::SetAllocator(at::kCPU, &allocator_, 2);
  }

  Bytes budget() const override {
    const auto squeezed = standing_order("budget");
    return squeezed ? std::stoll(*squeezed) : real_->budget();
  }

  void begin_pass() override {
    if (const auto order = take_own_order("refuse")) RefusingAllocator::countdown = std::stoll(*order);
    if (const auto order = standing_order("slow"))
      std::this_thread::sleep_for(std::chrono::milliseconds(std::stoll(*order)));
    while (take_own_order("hang")) pause();
    allocator_.refused = false;
    RefusingAllocator::in_pass = true;
    real_->begin_pass();
  }

  Bytes end_pass() override {
    RefusingAllocator::in_pass = false;
    const Bytes need = real_->end_pass();
    if (!std::current_exception() && need > budget()) throw std::bad_alloc();
    return need;
  }

  bool is_out_of_memory(const std::exception& error) const override {
    return allocator_.refused || real_->is_out_of_memory(error);
  }

  at::Device id() const override { return real_->id(); }
  std::string name() const override { return real_->name(); }
  Cause oom_cause() const override { return real_->oom_cause(); }
  std::unique_ptr<Collective> connect(const ShareBytes& share) override { return real_->connect(share); }
  at::Tensor allocate(std::int64_t count) override { return real_->allocate(count); }
  at::Tensor staging(std::int64_t count, bool owner) override { return real_->staging(count, owner); }
  std::function<void()> prepare_copy(const at::Tensor& to, const at::Tensor& from) override {
    return real_->prepare_copy(to, from);
  }
  void state_changed() override { real_->state_changed(); }
  at::Tensor transfer_buffer(Bytes size) const override { return real_->transfer_buffer(size); }
  void wait() override { real_->wait(); }
  bool allow_tf32(bool allowed) override { return real_->allow_tf32(allowed); }
  void begin_step() override { real_->begin_step(); }
  void end_step() override { real_->end_step(); }
  void measure() override { real_->measure(); }
  Bytes limit() const override { return real_->limit(); }
  Bytes held() const override { return real_->held(); }
  std::string describe_limit() const override { return real_->describe_limit(); }
  void release() override { real_->release(); }

 private:
  std::unique_ptr<Device> real_;
  RefusingAllocator& allocator_ = *new RefusingAllocator;  // LibTorch uses it until the process ends
};

class FaultyModel : public Model {
 public:
  explicit FaultyModel(std::unique_ptr<Model> real) : real_(std::move(real)) {}

  at::Tensor loss(Batch batch, const Context& context) override {
    if (const auto text = take_own_order("throw")) throw std::runtime_error(*text);
    const std::int64_t nans =
        env_integer("RANK").value_or(0) == 0 ? std::stoll(standing_order("nan").value_or("0")) : 0;
    if (nans > 0) replace_file(order_file("nan"), std::to_string(nans - 1), Sync::kNo);
    if (is_over("hog", batch) && !(context.recompute && standing_order("hog") == "0")) hog_memory();
    const at::Tensor loss = real_->loss(batch, context);
    if (context.update + 1 == updates().size()) fail_late(loss, context.step);
    return nans > 0 ? loss * std::nan("") : loss;
  }

  at::Tensor validation_loss(Batch batch, const Context& context) override {
    if (is_over("hog-validation", batch)) hog_memory();
    return real_->validation_loss(batch, context) * (standing_order("bad-validation") ? 100 : 1);
  }

  std::vector<Parameter> parameters() override { return real_->parameters(); }
  void initialise(std::uint64_t seed) override { real_->initialise(seed); }
  std::int64_t statistics_size() const override { return real_->statistics_size(); }
  bool sums_statistics_in_loss() const override { return real_->sums_statistics_in_loss(); }
  at::Tensor statistics(Batch batch, const Context& context) override {
    while (take_own_order("early-hang")) pause();
    if (standing_order("watch-first-passes"))
      replace_file(order_file("first-pass-" + env_text("RANK").value_or("0")), "", Sync::kNo);
    return real_->statistics(batch, context);
  }
  std::vector<Adam> optimisers(const Adam& given) const override { return real_->optimisers(given); }
  std::vector<Update> updates() const override {
    return standing_order("two-updates") ? std::vector<Update>{{0}, {0}} : real_->updates();
  }
  void finish_step(std::int64_t step) override { real_->finish_step(step); }
  std::optional<double> extent(Batch batch) const override { return real_->extent(batch); }
  std::vector<Example> sample(Batch batch, const Context& context) override {
    if (is_over("hog-samples", batch)) throw std::bad_alloc();
    return real_->sample(batch, context);
  }

  Model& real() const { return *real_; }

 private:
  static void fail_late(const at::Tensor& loss, std::int64_t step) {
    if (take_order_for_step("late-slow", step)) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    while (take_order_for_step("late-hang", step)) pause();
    if (!take_order_for_step("late-refuse", step)) return;
    if (loss.requires_grad()) backward(loss);
    throw std::bad_alloc();
  }

  std::unique_ptr<Model> real_;
};

class FaultyRecipe : public Recipe {
 public:
  explicit FaultyRecipe(std::unique_ptr<Recipe> real) : real_(std::move(real)) {}

  std::unique_ptr<Model> model() const override { return std::make_unique<FaultyModel>(real_->model()); }
  std::unique_ptr<Dataset> training_set(Scan scan) const override { return real_->training_set(scan); }
  std::unique_ptr<Dataset> validation_set(Scan scan) const override { return real_->validation_set(scan); }
  std::unique_ptr<Dataset> sample_set(Scan scan) const override { return real_->sample_set(scan); }
  void write_samples(Batch inputs, Batch results, const fs::path& folder) const override {
    real_->write_samples(inputs, results, folder);
  }
  void infer(Model& model, const Inference& request) const override {
    if (standing_order("full-gpu") == "infer" && fs::remove(order_file("full-gpu"))) throw std::bad_alloc();
    real_->infer(dynamic_cast<FaultyModel&>(model).real(), request);
  }

 private:
  std::unique_ptr<Recipe> real_;
};

Hardware faulty_hardware(DeviceChoice choice) {
  const bool on_gpu = choice == DeviceChoice::kCuda && !standing_order("full-gpu");
  Hardware hardware = on_gpu ? find_hardware(choice) : cpu_hardware();
  hardware.open = [open = hardware.open](const DeviceRequest& request) {
    return std::make_unique<FaultyDevice>(open(request));
  };
  if (choice == DeviceChoice::kCpu || !standing_order("full-gpu")) return hardware;
  hardware.gpus = 1;
  hardware.has_no_room = [](const std::exception& error) {
    return dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  };
  if (standing_order("full-gpu") == "open") {
    hardware.open = [](const DeviceRequest&) -> std::unique_ptr<Device> { throw std::bad_alloc(); };
  }
  return hardware;
}

}  // namespace
}  // namespace rebatch

extern "C" ssize_t __real_write(int fd, const void* bytes, std::size_t count);

extern "C" ssize_t __wrap_write(int fd, const void* bytes, std::size_t count) {
  std::error_code ignored;
  const std::string path = rebatch::fs::read_symlink("/proc/self/fd/" + std::to_string(fd), ignored);
  if (path.find(".safetensors") != std::string::npos) {
    if (rebatch::standing_order("slow-disk")) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    const auto full = rebatch::standing_order("disk-full");
    if (full && path.find(*full) != std::string::npos && lseek(fd, 0, SEEK_CUR) + count > 1000) {
      errno = ENOSPC;
      return -1;
    }
  }
  return __real_write(fd, bytes, count);
}

int main(int argc, char** argv) {
  std::vector<rebatch::ModelKind> kinds = rebatch::built_in_models();
  kinds.push_back(rebatch::odd_kind());
  for (rebatch::ModelKind& kind : kinds) {
    kind.recipe = [real = kind.recipe](rebatch::Settings& settings) {
      return std::make_unique<rebatch::FaultyRecipe>(real(settings));
    };
  }
  return rebatch::run_program({kinds, nullptr, rebatch::faulty_hardware}, argc, argv);
}
