# The library vkm and the command vkm-run. In an app: add_subdirectory(vkm), then link vkm::vkm.
cmake_minimum_required(VERSION 3.16)
project(vkm LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(BUILD_SHARED_LIBS "Build shared libraries" OFF)
option(VKM_BUILD_RUN "Build vkm-run" ${is_top_level})
option(VKM_WARNINGS_AS_ERRORS "Fail on any warning" OFF)
if(is_top_level AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
if(MSVC)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
  add_compile_options(/W3 $<$<BOOL:${VKM_WARNINGS_AS_ERRORS}>:/WX>)
else()
  add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion $<$<BOOL:${VKM_WARNINGS_AS_ERRORS}>:-Werror>)
endif()

add_library(vkm
  src/archive.c src/artifact.c src/base.c src/cache.c src/call.c src/choice.c src/commands.c src/control.c
  src/device.c src/driver.c src/entry_point.c src/features.c src/matrices.c src/memory.c src/model.c src/needs.c
  src/pipelines.c src/program.c src/reader.c src/records.c src/rules.c src/schedule.c src/signature.c src/sizes.c
  src/state.c src/system_posix.c src/system_windows.c src/validation.c)
add_library(vkm::vkm ALIAS vkm)
target_include_directories(vkm PUBLIC include)
target_compile_definitions(vkm PRIVATE VK_NO_PROTOTYPES)
set_target_properties(vkm PROPERTIES
  POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden PUBLIC_HEADER include/vkm.h)
# As one unit, it builds in a second and is smaller. The device does the work, so size is what counts.
set_target_properties(vkm PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(src/system_posix.c src/system_windows.c PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT MSVC)
  target_compile_options(vkm PRIVATE $<$<CONFIG:Release>:-Os>)
endif()
if(NOT WIN32)
  find_package(Threads REQUIRED)
  target_link_libraries(vkm PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endif()

# Only Vulkan's headers are needed. The compiler finds them by itself on Linux and in Android's NDK.
include(CheckIncludeFile)
check_include_file(vulkan/vulkan_core.h VKM_COMPILER_FINDS_VULKAN)
if(Vulkan_INCLUDE_DIR OR NOT VKM_COMPILER_FINDS_VULKAN)
  find_path(Vulkan_INCLUDE_DIR vulkan/vulkan_core.h
    HINTS ENV VULKAN_SDK PATHS /usr /usr/local /opt/homebrew PATH_SUFFIXES include Include CMAKE_FIND_ROOT_PATH_BOTH)
  if(NOT EXISTS "${Vulkan_INCLUDE_DIR}/vulkan/vulkan_core.h")
    message(FATAL_ERROR "Vulkan's headers were not found. Install them (on Debian and Ubuntu: apt install "
      "libvulkan-dev), or give -DVulkan_INCLUDE_DIR=FOLDER, the folder that holds vulkan/vulkan_core.h.")
  endif()
  # A copy, since the host's other headers beside them would hide a cross compiler's own.
  file(GLOB headers "${Vulkan_INCLUDE_DIR}/vulkan/*.h" "${Vulkan_INCLUDE_DIR}/vk_video/*.h")
  foreach(header IN LISTS headers)
    file(RELATIVE_PATH name "${Vulkan_INCLUDE_DIR}" "${header}")
    configure_file("${header}" "${PROJECT_BINARY_DIR}/vulkan-headers/${name}" COPYONLY)
  endforeach()
  target_include_directories(vkm SYSTEM PUBLIC "${PROJECT_BINARY_DIR}/vulkan-headers")
endif()

if(VKM_BUILD_RUN)
  add_executable(vkm-run run/main.c run/npy.c)
  target_link_libraries(vkm-run PRIVATE vkm)
  install(TARGETS vkm-run)
endif()
if(is_top_level)
  install(TARGETS vkm)
endif()
