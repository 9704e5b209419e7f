#pragma once

#include <string>

namespace google::protobuf {
class MessageLite;
}

namespace kiln {

// Streams the file into `message`, so that only one copy of it is in memory. False if it is not such a message.
bool parse_file(const std::string& path, google::protobuf::MessageLite& message);

}  // namespace kiln
