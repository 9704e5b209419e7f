#include "import/keras/hdf5_library.h"

#include <hdf5.h>
#include <hdf5_hl.h>

#include <cstring>

#include "graph/infer.h"
#include "import/common/child_process.h"
#include "import/common/limits.h"
#include "import/common/problems.h"

namespace kiln::keras {
namespace {

// Closes an identifier of any kind.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) { require(id >= 0, kDamagedHdf5); }
  ~Handle() { H5Idec_ref(id_); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)

 private:
  hid_t id_;
};

herr_t refuse_link(const char*, const char*, const char*, const char*, unsigned*, hid_t, void*) { return -1; }

std::pair<DType, hid_t> memory_type(hid_t stored) {
  const H5T_class_t kind = H5Tget_class(stored);
  require(kind == H5T_FLOAT || kind == H5T_INTEGER, "a weight is not an array of numbers");
  if (kind == H5T_INTEGER) return {DType::kInt64, H5T_NATIVE_INT64};
  return H5Tget_size(stored) > sizeof(float) ? std::pair(DType::kFloat64, H5T_NATIVE_DOUBLE)
                                             : std::pair(DType::kFloat32, H5T_NATIVE_FLOAT);
}

Shape extent_of(hid_t space) {
  const int rank = H5Sget_simple_extent_ndims(space);
  require(rank >= 0 && H5Sget_simple_extent_type(space) != H5S_NULL, kDamagedHdf5);
  std::vector<hsize_t> sizes(rank);
  H5Sget_simple_extent_dims(space, sizes.data(), nullptr);
  Shape shape(sizes.begin(), sizes.end());
  require(is_static(shape), kDamagedHdf5);
  return shape;
}

}  // namespace

Hdf5Library::Hdf5Library(std::uint64_t size) : size_(size), access_(H5Pcreate(H5P_DATASET_ACCESS)) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);
  H5Pset_elink_cb(access_, refuse_link, nullptr);
}

Hdf5Library::Hdf5Library(const std::string& path, std::uint64_t size) : Hdf5Library(size) {
  const Handle properties(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(properties, false, true);
  file_ = H5Fopen(path.c_str(), H5F_ACC_RDONLY, properties);
  require(file_ >= 0, kDamagedHdf5);
}

Hdf5Library::Hdf5Library(std::span<char> image) : Hdf5Library(image.size()) {
  file_ = H5LTopen_file_image(image.data(), size_, H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE);
  require(file_ >= 0, kDamagedHdf5);
}

bool Hdf5Library::has(const std::string& path) const {
  H5L_info2_t link;
  if (H5Lget_info2(file_, path.c_str(), &link, access_) < 0) return false;
  require(link.type != H5L_TYPE_EXTERNAL, quote(path) + " is a link to another file, which is never followed");
  return true;
}

std::optional<std::vector<std::string>> Hdf5Library::strings(const std::string& path,
                                                             const std::string& attribute) const {
  if (H5Aexists_by_name(file_, path.c_str(), attribute.c_str(), access_) <= 0) return {};
  const Handle handle(H5Aopen_by_name(file_, path.c_str(), attribute.c_str(), H5P_DEFAULT, access_));
  const Handle type(H5Aget_type(handle));
  const Handle space(H5Aget_space(handle));
  const auto count = static_cast<std::size_t>(H5Sget_simple_extent_npoints(space));
  std::vector<std::string> texts;
  if (count == 0) return texts;
  const std::size_t width = H5Tget_size(type);
  require(H5Tget_class(type) == H5T_STRING && width > 0 && count <= size_ / width, kDamagedHdf5);
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    require(H5Aread(handle, type, static_cast<void*>(pointers.data())) >= 0, kDamagedHdf5);
    for (const char* text : pointers) texts.emplace_back(text == nullptr ? "" : text);
    H5Treclaim(type, space, H5P_DEFAULT, static_cast<void*>(pointers.data()));
  } else {
    std::string bytes(count * width, '\0');
    require(H5Aread(handle, type, bytes.data()) >= 0, kDamagedHdf5);
    for (std::size_t at = 0; at < bytes.size(); at += width) texts.emplace_back(&bytes[at], strnlen(&bytes[at], width));
  }
  return texts;
}

Hdf5Library::Weight Hdf5Library::read(const std::string& path) {
  require(has(path), "the weight " + quote(path) + " is missing");
  const Handle dataset(H5Dopen2(file_, path.c_str(), access_));
  const Handle creation(H5Dget_create_plist(dataset));
  require(H5Pget_layout(creation) != H5D_VIRTUAL && H5Pget_external_count(creation) == 0,
          "the weight " + quote(path) + " is stored in another file, which is never read");
  const Handle stored(H5Dget_type(dataset));
  const auto [dtype, native] = memory_type(stored);
  const TensorType type{dtype, extent_of(Handle(H5Dget_space(dataset)))};
  check_type(type);
  // Without compression, widening an int8 is the most that a weight can grow.
  const std::uint64_t growth = H5Pget_nfilters(creation) > 0 ? kMaxInflation : sizeof(std::int64_t);
  const std::uint64_t room = size_ * growth - std::min(bytes_read_, size_ * growth);
  require(static_cast<std::uint64_t>(element_count(type.shape)) <= room / size_of(dtype),
          "the weight " + quote(path) + " claims more data than the file holds");
  bytes_read_ += type.byte_size();
  if (H5Tequal(stored, native) > 0 && H5Dget_storage_size(dataset) == type.byte_size()) {
    if (const haddr_t offset = H5Dget_offset(dataset); offset != HADDR_UNDEF) return {type, offset};
  }
  ChildProcess::allow_seconds(kMaxHdf5Seconds + (type.byte_size() >> 20));
  Tensor tensor(type);
  require(tensor.size() == 0 || H5Dread(dataset, native, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor.data()) >= 0,
          kDamagedHdf5);
  return {type, std::nullopt, tensor};
}

}  // namespace kiln::keras
