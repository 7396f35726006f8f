// A step that loads an operand while the kernels ahead of it on the stream still run, if they do
// not write it. It waits for them before it writes, or reads anything else. So weights arrive
// early, and matmuls that follow each other, such as those of Q, K and V, share the GPU as one
// kernel would.
#pragma once

#include <functional>

namespace hipdnn {

class EarlyStarter {
 public:
  // is_complete(slot) is true if no kernel that may still be running writes that tensor. Returns
  // whether the step then lets the next kernel start before it has waited itself.
  virtual bool start_early(const std::function<bool(int)>& is_complete) = 0;

 protected:
  ~EarlyStarter() = default;
};

}  // namespace hipdnn
