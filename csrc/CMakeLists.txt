# One object library for each part. Only the cudnn part sees cuDNN's headers or version, so a
# compiler cache serves all the others to every lane of a toolchain.

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Most files take longer over their headers than over their own code, so each part is compiled as
# one. While you work on a part, -DCMAKE_UNITY_BUILD=OFF rebuilds less.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_library(unspool_settings INTERFACE)
target_include_directories(unspool_settings INTERFACE . include)
target_compile_features(unspool_settings INTERFACE cxx_std_17)
target_compile_definitions(unspool_settings INTERFACE
  UNSPOOL_VERSION="${PROJECT_VERSION}" UNSPOOL_WITH_CUDA=$<BOOL:${UNSPOOL_WITH_CUDA}>)
target_compile_options(unspool_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra;--expt-relaxed-constexpr;-Wno-deprecated-gpu-targets>")
if(UNSPOOL_WERROR)
  target_compile_options(unspool_settings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()

# Linking this gives a target all the parts, internals included.
add_library(unspool_parts INTERFACE)
target_link_libraries(unspool_parts INTERFACE unspool_settings Threads::Threads ${CMAKE_DL_LIBS})

function(unspool_part name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" "SOURCES;USES")
  add_library(unspool_${name} OBJECT ${part_SOURCES})
  target_link_libraries(unspool_${name} PRIVATE unspool_settings ${part_USES})
  target_link_libraries(unspool_parts INTERFACE unspool_${name})
  target_sources(unspool_parts INTERFACE $<TARGET_OBJECTS:unspool_${name}>)
endfunction()

unspool_part(core SOURCES
  core/attention.cpp core/attention_check.cpp core/checker.cpp core/engines.cpp core/history.cpp
  core/pack.cpp core/recurrent.cpp core/recurrent_check.cpp core/tuner.cpp engine/packing.cpp
  engine/trace.cpp engine/workspace.cpp)

unspool_part(cpu USES $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX> SOURCES
  cpu/attention_engine.cpp cpu/isa.cpp cpu/plan.cpp cpu/rnn_engine.cpp cpu/sweep_backward.cpp
  cpu/sweep_forward.cpp cpu/team.cpp)

function(unspool_cpu_kernels isa)
  unspool_part(${isa} SOURCES cpu/kernels.cpp)
  target_compile_definitions(unspool_${isa} PRIVATE UNSPOOL_KERNELS=${isa}_kernels)
  # The loops are vectorised and unrolled by hand, so -O3 would only take longer.
  target_compile_options(unspool_${isa} PRIVATE -O2 -ffp-contract=fast ${ARGN})
endfunction()
unspool_cpu_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  unspool_cpu_kernels(avx2 -mavx2 -mfma)
  unspool_cpu_kernels(avx512 -mavx512f -mfma)
endif()

if(NOT UNSPOOL_WITH_CUDA)
  unspool_part(gpu SOURCES gpu/no_device.cpp)
else()
  unspool_part(gpu USES CUDA::cudart_static SOURCES
    gpu/copy.cu gpu/device.cpp gpu/lengths.cu gpu/libraries.cpp gpu/masks.cu gpu/rows.cu
    gpu/stopwatch.cpp)
  list(JOIN CMAKE_CUDA_ARCHITECTURES ", " architectures)
  target_compile_definitions(unspool_gpu PRIVATE UNSPOOL_ARCHITECTURES="${architectures}")

  # Parts are compiled in this order. The frontend takes longest, so it comes before the kernels.
  unspool_part(cudnn_releases SOURCES cudnn/limits.cpp cudnn/loader.cpp cudnn/search.cpp)
  unspool_part(cudnn USES CUDA::cudart_static CUDNN::headers SOURCES
    cudnn/attention_engine.cpp cudnn/audit.cpp cudnn/descriptors.cpp cudnn/library.cpp
    cudnn/rnn_engine.cpp cudnn/rnn_rows.cpp cudnn/rnn_weights.cpp)
  if(CUDNN_VERSION VERSION_LESS 8)
    target_sources(unspool_cudnn PRIVATE cudnn/rnn_v7.cpp)
  else()
    target_sources(unspool_cudnn PRIVATE cudnn/rnn_v8.cpp)
  endif()
  if(UNSPOOL_WITH_SDPA)
    unspool_part(sdpa USES CUDA::cudart_static CUDNN::headers SOURCES
      cudnn/frontend_imports.cpp cudnn/sdpa_graph.cpp)
    target_include_directories(unspool_sdpa SYSTEM PRIVATE "${CUDNN_FRONTEND_INCLUDE_DIR}")
    target_compile_definitions(unspool_sdpa PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
    # It builds graphs, once each; more optimisation would only double the time to compile it.
    target_compile_options(unspool_sdpa PRIVATE -O1)
    # Its messages name its headers, and must not name where this machine keeps them.
    file(REAL_PATH "${CUDNN_FRONTEND_INCLUDE_DIR}" frontend)
    target_compile_options(unspool_sdpa PRIVATE "-fmacro-prefix-map=${frontend}/=")
  else()
    target_sources(unspool_cudnn PRIVATE cudnn/no_sdpa_graph.cpp)
  endif()

  unspool_part(cuda USES CUDA::cudart_static SOURCES
    cuda/attention_backward.cu cuda/attention_engine.cpp cuda/attention_float64.cu
    cuda/attention_forward.cu cuda/attention_segments.cu cuda/batch_sums.cu cuda/cublas.cpp
    cuda/gemm.cpp cuda/group_launch.cpp cuda/launch.cpp cuda/loop.cpp cuda/pipeline.cpp
    cuda/pipeline_plan.cpp cuda/rnn_engine.cpp cuda/rnn_layers.cpp cuda/schedule.cpp cuda/step.cu
    cuda/sweep_cost.cpp cuda/sweep_plan.cpp cuda/sweeper.cpp cuda/tensor_map.cpp cuda/tile_plan.cpp)
  # These take long enough to want a core each.
  set_property(SOURCE cuda/attention_backward.cu cuda/attention_forward.cu cuda/pipeline_backward.cu
    cuda/pipeline_forward.cu cuda/sweep_backward.cu cuda/sweep_forward.cu
    PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  foreach(arithmetic tf32 float16 bfloat16)
    unspool_part(sweep_${arithmetic} USES CUDA::cudart_static SOURCES
      cuda/sweep_backward.cu cuda/sweep_forward.cu)
    target_compile_definitions(unspool_sweep_${arithmetic} PRIVATE UNSPOOL_ARITHMETIC=${arithmetic})
  endforeach()
  # wgmma and our bulk copies need code that runs on sm_90 alone.
  set(with_wgmma ${CMAKE_CUDA_ARCHITECTURES})
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.1)
    list(TRANSFORM with_wgmma REPLACE "^90$" "90-real;90-virtual")
    list(TRANSFORM with_wgmma REPLACE "^90-real$" "90a-real")
  endif()
  foreach(arithmetic float16 bfloat16)
    unspool_part(pipeline_${arithmetic} USES CUDA::cudart_static SOURCES
      cuda/pipeline_backward.cu cuda/pipeline_forward.cu)
    target_compile_definitions(unspool_pipeline_${arithmetic} PRIVATE UNSPOOL_ARITHMETIC=${arithmetic})
    set_property(TARGET unspool_pipeline_${arithmetic} PROPERTY CUDA_ARCHITECTURES ${with_wgmma})
  endforeach()
  foreach(dtype float16 bfloat16 float32 float64)
    unspool_part(loop_${dtype} USES CUDA::cudart_static SOURCES cuda/loop_kernel.cu)
    target_compile_definitions(unspool_loop_${dtype} PRIVATE UNSPOOL_DTYPE=${dtype})
  endforeach()
endif()

add_library(unspool SHARED)
add_library(unspool::unspool ALIAS unspool)
target_link_libraries(unspool PRIVATE unspool_parts)
target_include_directories(unspool PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(unspool PUBLIC cxx_std_17)
target_link_options(unspool PRIVATE
  LINKER:--no-undefined "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(unspool PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

if(UNSPOOL_PYTHON)
  unspool_find_python_package(nanobind_wheel nanobind)
  find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_wheel}/cmake")
  nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN unspool
    bindings/arrays.cpp bindings/attention.cpp bindings/module.cpp bindings/recurrent.cpp
    bindings/xla.cpp)
  if(UNSPOOL_WITH_CUDA)
    target_sources(_core PRIVATE bindings/audit.cpp)
  endif()
  target_link_libraries(_core PRIVATE unspool_parts)
  # Nothing but the entry point may be seen, or PyTorch's CUDA runtime and ours could be mixed.
  target_link_options(_core PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/bindings/exports.map")
  install(TARGETS _core DESTINATION unspool COMPONENT python)
endif()
