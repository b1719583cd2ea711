#include "models/kernels/kernel_node.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <memory>
#include <typeinfo>

#include "models/sharded.h"

namespace lockstep::models {
namespace {

using torch::autograd::Edge;
using torch::autograd::Node;
using torch::autograd::variable_list;

class KernelNode final : public Node {
 public:
  KernelNode(const char* name, torch::autograd::edge_list edges, BackwardFunction backward)
      : Node(std::move(edges)), name_(name), backward_(std::move(backward)) {}

  void Save(const at::Tensor& tensor) { saved_.emplace_back(tensor, /*is_output=*/false); }
  std::string name() const override { return std::string(name_) + "Backward"; }
  void release_variables() override { std::ranges::for_each(saved_, &torch::autograd::SavedVariable::reset_data); }

 private:
  variable_list apply(variable_list&& gradients) override {
    RefuseSecondDerivative();
    if (!gradients[0].defined()) return variable_list(num_outputs());
    BackwardInputs inputs{std::move(gradients[0])};
    for (const torch::autograd::SavedVariable& saved : saved_) inputs.saved.push_back(Readable(saved.unpack()));
    for (uint32_t i = 0; i < num_outputs(); ++i) inputs.needed.push_back(task_should_compute_output(i));
    const at::AutoDispatchBelowADInplaceOrView untracked;
    return backward_(inputs);
  }

  const char* name_;
  BackwardFunction backward_;
  c10::SmallVector<torch::autograd::SavedVariable, 6> saved_;
};

// Later LibTorch versions hold nodes by another kind of pointer.
template <typename Pointer = decltype(Edge::function)>
Pointer Own(std::unique_ptr<Node> node) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<Node>>) {
    // Found through its argument's namespace. It frees a deep graph without recursion.
    return Pointer(node.release(), [](auto* unused) { deleteNode(unused); });
  } else {
    return Pointer(std::move(node));
  }
}

template <typename Kind>
bool Is(const Node* node) {
  return node != nullptr && typeid(*node) == typeid(Kind);
}

bool HasHooks(Node& node) {
  return !node.pre_hooks().empty() || !node.post_hooks().empty() || !node.tensor_pre_hooks().empty() ||
         !node.retains_grad_hooks().empty();
}

// Whether each node is ours, and passes gradients to at most one more and to parameters that get no other.
bool IsPlainChain(Node* node) {
  c10::SmallVector<const Node*, 16> parameters;
  for (Node* next = nullptr; node != nullptr; node = std::exchange(next, nullptr)) {
    if (!Is<KernelNode>(node) || HasHooks(*node)) return false;
    for (const Edge& edge : node->next_edges()) {
      Node* target = edge.function.get();
      if (Is<torch::autograd::AccumulateGrad>(target)) {
        if (HasHooks(*target) || std::ranges::count(parameters, target) > 0) return false;
        parameters.push_back(target);
      } else if (target != nullptr && std::exchange(next, target) != nullptr) {
        return false;
      }
    }
  }
  return true;
}

// Not a braced list, whose copy would keep autograd from adopting the gradient.
variable_list Call(Node& node, at::Tensor gradient) {
  variable_list gradients(1);
  gradients[0] = std::move(gradient);
  return node(std::move(gradients));
}

}  // namespace

at::Tensor Differentiable(const char* name, at::Tensor output, std::initializer_list<at::Tensor> inputs,
                          std::initializer_list<at::Tensor> saved, BackwardFunction backward) {
  TORCH_CHECK(std::ranges::none_of(inputs, [](const at::Tensor& one) { return torch::autograd::isFwGradDefined(one); }),
              "Lockstep's layers have no forward derivatives. Use torch::nn's.");
  const at::TensorList list(inputs);
  if (!torch::autograd::compute_requires_grad(list)) return output;
  auto node = std::make_unique<KernelNode>(name, torch::autograd::collect_next_edges(list), std::move(backward));
  // The output itself would keep its own node alive.
  for (const at::Tensor& tensor : saved) node->Save(tensor.is_same(output) ? output.tensor_data() : tensor);
  torch::autograd::set_history(output, Own(std::move(node)));
  return output;
}

void RefuseSecondDerivative() {
  TORCH_CHECK(!at::GradMode::is_enabled(), "Lockstep's layers can't be differentiated twice. Use torch::nn's.");
}

void Backpropagate(const at::Tensor& loss, const at::Tensor& weight) {
  const auto is_number = [](const at::Tensor& one) {
    return one.dim() == 0 && one.is_cpu() && one.dtype() == at::kFloat;
  };
  Node* node = loss.grad_fn().get();
  if (node == nullptr || !is_number(loss) || (weight.defined() && !is_number(weight)) ||
      torch::autograd::AnomalyMode::is_enabled() || !IsPlainChain(node)) {
    return loss.backward(weight);
  }
  const at::NoGradGuard no_grad;
  at::Tensor gradient = weight.defined() ? weight : at::Tensor(at::detail::empty_cpu({}, at::kFloat));
  if (!weight.defined()) *gradient.data_ptr<float>() = 1;
  for (Node* next = nullptr; node != nullptr; node = std::exchange(next, nullptr)) {
    variable_list results = Call(*node, std::exchange(gradient, {}));
    node->release_variables();
    for (size_t i = 0; i < results.size(); ++i) {
      Node* target = node->next_edge(i).function.get();
      if (Is<KernelNode>(target)) {
        next = target;
        gradient = std::move(results[i]);
      } else if (target != nullptr) {
        Call(*target, std::move(results[i]));
      }
    }
  }
}

}  // namespace lockstep::models
