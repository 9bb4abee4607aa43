// The network of Défossez, Synnaeve and Adi, "Real Time Speech Enhancement in the Waveform Domain" (2020).
#pragma once

#include <vector>

#include "trainers/engine/model.h"
#include "trainers/models/demucs/options.h"

namespace rebatch::demucs {

class Network {
 public:
  explicit Network(const Architecture& architecture);

  // Under the reference's names.
  const std::vector<Parameter>& parameters() const { return parameters_; }
  void initialise(std::uint64_t seed);

  // [examples, samples] to the same, in fp32. Under autocast the inner layers run in its type; those that
  // touch the waveform do not, since bf16's eight bits would add a noise floor of their own.
  at::Tensor forward(const at::Tensor& noisy) const;

 private:
  struct Layer {
    at::Tensor weight;
    at::Tensor bias;
  };
  // An encoder block and the decoder block that mirrors it.
  struct Level {
    Layer down;
    Layer encoder_gate;
    Layer decoder_gate;
    Layer up;
  };

  at::Tensor declare(std::string name, at::IntArrayRef shape);
  Layer declare_layer(const std::string& name, at::IntArrayRef weight_shape, std::int64_t outputs);
  void declare_lstm(std::int64_t width);

  at::Tensor gate(const Layer& layer, const at::Tensor& input) const;
  at::Tensor recur(const at::Tensor& input) const;
  at::Tensor encode_and_decode(at::Tensor signal, at::ScalarType inner_type) const;

  Architecture architecture_;
  std::vector<Parameter> parameters_;
  std::vector<Level> levels_;
  std::vector<at::Tensor> lstm_;  // in the order of at::lstm
  Layer merge_;                   // of the two directions, unless causal
};

}  // namespace rebatch::demucs
