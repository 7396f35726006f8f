# Each is compiled once for each instruction set.
kernel_files = files(
  'attention/kernels.cpp',
  'attention/program.cpp',
  'epilogue.cpp',
  'gemm/kernels.cpp',
  'indexing.cpp',
  'kernels.cpp',
  'reduce/kernels.cpp',
)

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64' and get_option('avx')
  avx2_args = ['-mavx2', '-mfma', '-mf16c']
  instruction_sets += {
    'avx2': avx2_args,
    'avx512': avx2_args + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl'],
  }
else
  add_project_arguments('-DHIPDNN_BASELINE_ONLY', language: 'cpp')
endif

common_args = ['-ffp-contract=fast', '-fno-math-errno']
fallback_args = []
# These passes slow the build, and gain next to nothing in loops that are written in vectors.
if cpp.get_id() == 'gcc'
  common_args += ['-fno-gcse', '-fno-gcse-after-reload', '-fno-ipa-cp-clone', '-fno-schedule-insns2']
  fallback_args += [
    '-fno-tree-pre',
    '-fno-code-hoisting',
    '-fno-thread-jumps',
    '-fno-expensive-optimizations',
  ]
endif

foreach isa, isa_args : instruction_sets
  # Beside AVX, the baseline serves only DOUBLE and processors from before 2013.
  is_fallback = isa == 'baseline' and instruction_sets.keys().length() > 1
  has_direct = not is_fallback
  defines = ['-DHIPDNN_CPU_ISA=' + isa, '-DHIPDNN_CPU_HAS_DIRECT=' + has_direct.to_string()]
  static_parts += static_library(
    'cpu_kernels_' + isa,
    kernel_files + (has_direct ? files('reduce/direct.cpp') : []),
    cpp_args: isa_args + defines + common_args + (is_fallback ? fallback_args : []),
    cpp_pch: 'pch/vectors.hpp',
    include_directories: includes,
    gnu_symbol_visibility: 'inlineshidden',
    override_options: [is_fallback ? 'optimization=2' : 'optimization=3'],
    pic: true,
  )
endforeach
