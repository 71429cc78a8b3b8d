cmake_minimum_required(VERSION 3.16)
project(surgical_task_ros)

option(PIP_BUILD "setup.py drives this build, and installs the Python sources itself" OFF)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(action_msgs REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(std_msgs REQUIRED)

# The ROS wheels export include directories that exist only on their build machine.
get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "__rosidl_generator_py$")
foreach(target IN LISTS imported)
  get_target_property(include_directories ${target} INTERFACE_INCLUDE_DIRECTORIES)
  if(include_directories)
    list(FILTER include_directories EXCLUDE REGEX "^/opt/python/cp")
    set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${include_directories}")
  endif()
endforeach()

if(PIP_BUILD)
  # rclpy loads only the C type support. The C++ generators would nearly double the build time.
  list(FILTER AMENT_EXTENSIONS_rosidl_generate_idl_interfaces EXCLUDE REGEX "^[^:]*_cpp:")
endif()

file(GLOB interfaces RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
  msg/*.msg srv/*.srv action/*.action)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}
  DEPENDENCIES action_msgs builtin_interfaces std_msgs)

# CMake refuses to export a Python include directory inside the source tree, such as .venv's.
set_target_properties(${PROJECT_NAME}__rosidl_generator_py
  PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")

if(PIP_BUILD)
  # Parsing headers dominates the compile time, so each library is one translation unit. The
  # sources of rosidl_generator_c define the same static names, and cannot be combined.
  get_directory_property(targets BUILDSYSTEM_TARGETS)
  list(FILTER targets INCLUDE REGEX "__rosidl_(typesupport_.*c|generator_py)$")
  set_target_properties(${targets} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME})

if(NOT PIP_BUILD)
  # rosidl already installs this Python package, so ament_python_install_package cannot.
  ament_get_python_install_dir(python_dir)
  install(DIRECTORY ${PROJECT_NAME} DESTINATION ${python_dir} PATTERN __pycache__ EXCLUDE)
  # The executables run in the virtual environment of `make install`, even if it is not activated.
  set(python "${CMAKE_CURRENT_SOURCE_DIR}/.venv/bin/python")
  if(NOT EXISTS "${python}")
    set(python "/usr/bin/env python3")
  endif()
  file(GLOB scripts RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS scripts/*)
  foreach(script IN LISTS scripts)
    file(READ ${script} text)
    string(REPLACE "/usr/bin/env python3" "${python}" text "${text}")
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/written/${script} "${text}")
    file(COPY ${CMAKE_CURRENT_BINARY_DIR}/written/${script} DESTINATION scripts
      FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
    install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${script} DESTINATION lib/${PROJECT_NAME})
  endforeach()
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/scripts/surgical-task DESTINATION bin)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
