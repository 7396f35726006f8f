# What C programs need is installed twice: under the prefix, with the tags runtime and devel, and
# inside the Python package, with the tag python-runtime. A wheel takes only the second.
fs = import('fs')
libdir = get_option('libdir')
headers_dir = get_option('includedir') / 'hipdnn' / 'backend'
layouts = {
  'prefix': {
    'tag': 'devel',
    'library_dir': libdir,
    'headers_dir': headers_dir,
    'cmake_dir': libdir / 'cmake',
    'values': {
      'HEADERS': fs.relative_to(get_option('prefix') / headers_dir, get_option('prefix') / libdir),
      'FRONTEND_FROM_HEADERS': '../frontend',
      'BACKEND_FROM_CMAKE': '../hipdnn_backend',
      'LIBRARY_FROM_CMAKE': '../..',
      'RPATH': '',
    },
  },
  'package': {
    'tag': 'python-runtime',
    'library_dir': package_dir,
    'headers_dir': package_dir / 'include',
    'cmake_dir': package_dir / 'cmake',
    'values': {
      'HEADERS': 'include',
      'FRONTEND_FROM_HEADERS': '.',
      'BACKEND_FROM_CMAKE': '.',
      'LIBRARY_FROM_CMAKE': '..',
      'RPATH': '-Wl,-rpath,${libdir}',
    },
  },
}

# A target has one destination, and the library's is the package.
custom_target(
  input: backend,
  output: 'libhipdnn_backend.so',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: libdir,
  install_tag: 'runtime',
)
custom_target(
  input: schema[3],
  output: 'graph.fbs',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: get_option('datadir') / 'hipdnn',
  install_tag: 'devel',
)

# Upstream's other header names, by the header of ours that each stands for.
aliases = {
  'hipdnn_backend.h': [
    'HipdnnAttentionImplementation.h',
    'HipdnnBackendAttributeName.h',
    'HipdnnBackendAttributeType.h',
    'HipdnnBackendBehaviorNote.h',
    'HipdnnBackendCallbackTypes.h',
    'HipdnnBackendDescriptorType.h',
    'HipdnnBackendFlatbufferData.h',
    'HipdnnBackendHeuristicType.h',
    'HipdnnBackendLimits.h',
    'HipdnnBackendPluginLoadingMode.h',
    'HipdnnBackendPluginUnloadingMode.h',
    'HipdnnConvolutionMode.h',
    'HipdnnDataType.h',
    'HipdnnDiagonalAlignment.h',
    'HipdnnMoeGroupedMatmulMode.h',
    'HipdnnNormFwdPhase.h',
    'HipdnnOperationType.h',
    'HipdnnPaddingMode.h',
    'HipdnnPointwiseMode.h',
    'HipdnnReduceTensorOp.h',
    'HipdnnResampleMode.h',
    'HipdnnStatus.h',
    'hipdnn_backend_export.h',
  ],
  '../hipdnn_plugin.h': [
    'hipdnn_plugin_sdk/EnginePluginApi.h',
    'hipdnn_plugin_sdk/PluginApi.h',
    'hipdnn_plugin_sdk/PluginApiDataTypes.h',
  ],
  '../hipdnn_heuristic_plugin.h': [
    'hipdnn_plugin_sdk/HeuristicsPluginApi.h',
    'hipdnn_plugin_sdk/heuristic_api_version.h',
  ],
}

# Two folders: all the headers for the package, and the C++ frontend's for the prefix.
custom_target(
  'headers',
  input: meson.project_source_root() / 'tools' / 'generate_frontend.py',
  output: ['include', 'frontend'],
  depfile: 'headers.d',
  command: [py, '-B', '@INPUT@', '@OUTDIR@', meson.project_version()],
  install: true,
  install_dir: [package_dir, fs.parent(headers_dir)],
  install_tag: ['python-runtime', 'devel'],
)
install_headers(
  '../include/hipdnn_backend.h',
  '../include/hipdnn_ext.h',
  '../include/hipdnn_helpers.h',
  '../include/hipdnn_heuristic_plugin.h',
  '../include/hipdnn_plugin.fbs',
  '../include/hipdnn_plugin.h',
  install_dir: headers_dir,
)

foreach layout_name, layout : layouts
  values = layout['values'] + {'VERSION': meson.project_version()}
  # The template, its values, and the folder and name that the result is installed under.
  templates = [['hipdnn_backend.pc.in', values, layout['library_dir'], 'pkgconfig/hipdnn_backend.pc']]
  foreach package : ['hipdnn_backend', 'hipdnn_frontend', 'hipdnn_data_sdk']
    folder = layout_name == 'prefix' ? layout['cmake_dir'] / package : layout['cmake_dir']
    config = package == 'hipdnn_backend' ? package : 'hipdnn_frontend'
    templates += [
      [config + 'Config.cmake.in', values, folder, package + 'Config.cmake'],
      ['ConfigVersion.cmake.in', values, folder, package + 'ConfigVersion.cmake'],
    ]
  endforeach
  foreach header, names : aliases
    foreach name : names
      templates += [['alias.h.in', {'HEADER': header}, layout['headers_dir'], name]]
    endforeach
  endforeach

  foreach each : templates
    made = configure_file(input: each[0], configuration: each[1], output: layout_name + '-' + fs.name(each[3]))
    install_data(made, install_dir: each[2], rename: each[3], install_tag: layout['tag'])
  endforeach
endforeach
