# Run by kiln_embed: writes OUTPUT, in which FUNCTION returns the text of FILES, named relative to BASE.

set(entries "")
foreach(file IN LISTS FILES)
  file(READ ${file} text)
  cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${BASE} OUTPUT_VARIABLE name)
  string(APPEND entries "      {\"${name}\", R\"kiln_embed(${text})kiln_embed\"sv},\n")
endforeach()

string(REGEX MATCH "^((.*)::)?([^:]+)$" matched ${FUNCTION})
set(scope "${CMAKE_MATCH_2}")
if(NOT scope)
  set(scope kiln)
endif()

file(WRITE ${OUTPUT} "#include \"support/embedded.h\"

namespace ${scope} {

std::span<const kiln::EmbeddedFile> ${CMAKE_MATCH_3}() {
  using namespace std::string_view_literals;
  static constexpr kiln::EmbeddedFile files[] = {
${entries}  };
  return files;
}

}
")
