// A step whose main loop can run beside the kernels ahead of it on the stream, if those write none
// of its operands. It still waits for them before it writes, or reads anything else. So matmuls
// that follow each other, such as those of Q, K and V, share the GPU as one kernel would.
#pragma once

#include <vector>

namespace hipdnn {

class EarlyStarter {
 public:
  // The slots that it would read before it waits. With none, it cannot start early.
  virtual std::vector<int> early_inputs() const = 0;
  virtual void start_early() = 0;

 protected:
  ~EarlyStarter() = default;
};

}  // namespace hipdnn
