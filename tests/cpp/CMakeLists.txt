# test_api uses the shared library and its public headers, as an outside program would.
# The others reach the internals, and need neither a GPU nor cuDNN.

function(unspool_test name library)
  add_executable(${name} ${name}.cpp ${ARGN})
  target_link_libraries(${name} PRIVATE ${library})
  target_compile_options(${name} PRIVATE -Wall -Wextra $<$<BOOL:${UNSPOOL_WERROR}>:-Werror>)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

unspool_test(test_api unspool::unspool)
unspool_test(test_dispatch unspool_parts)
unspool_test(test_limits unspool_settings
  "${PROJECT_SOURCE_DIR}/csrc/cudnn/limits.cpp" "${PROJECT_SOURCE_DIR}/csrc/engine/packing.cpp")
unspool_test(test_plans unspool_settings "${PROJECT_SOURCE_DIR}/csrc/cuda/sweep_cost.cpp"
  "${PROJECT_SOURCE_DIR}/csrc/cuda/sweep_plan.cpp" "${PROJECT_SOURCE_DIR}/csrc/cuda/tile_plan.cpp")
unspool_test(test_block_order unspool_settings)
unspool_test(test_tuner unspool_settings "${PROJECT_SOURCE_DIR}/csrc/core/tuner.cpp")

function(unspool_layers_test name root)
  add_test(NAME ${name}
    COMMAND "${CMAKE_COMMAND}" "-DROOT=${root}" -P "${CMAKE_CURRENT_SOURCE_DIR}/check_layers.cmake")
endfunction()

set(planted "${CMAKE_CURRENT_BINARY_DIR}/planted")
file(WRITE "${planted}/cuda/sideways.cu" "#include \"cudnn/engine.h\"\n")
file(WRITE "${planted}/gpu/upward.h" "#include \"engine/workspace.h\"\n")
unspool_layers_test(layers "${PROJECT_SOURCE_DIR}/csrc")
unspool_layers_test(layers_refuse_planted_includes "${planted}")
set_tests_properties(layers_refuse_planted_includes PROPERTIES
  PASS_REGULAR_EXPRESSION "sideways.cu may not use cudnn.*upward.h may not use engine")

if(UNSPOOL_WITH_CUDA)
  add_executable(time_plans time_plans.cpp)
  target_link_libraries(time_plans PRIVATE unspool_parts CUDA::cudart_static)
endif()
