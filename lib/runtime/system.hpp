// Says which devices and compilers this process can use, and why it cannot use the others.
#pragma once

#include <string>

namespace hipdnn {

// The JSON of hipdnnDescribeSystem_ext.
std::string describe_system();

}  // namespace hipdnn
