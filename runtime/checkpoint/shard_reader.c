#include "runtime/checkpoint/shard_reader.h"

#include "runtime/tensors/folder.h"

shard_reader shard_reader_open(arena *a, const checkpoint *c, const sharded_tensor *t, const shard *s) {
  const byte_source *file = byte_source_open(a, path_join(a, c->folder, c->files[s->file].name));
  return (shard_reader){a->context, t, s, file, checksum_new(a), 0};
}

void shard_read(shard_reader *reader, void *out, int64_t count) {
  const shard *s = reader->shard;
  int size = dtype_size(reader->tensor->whole.dtype);
  byte_source_read(reader->context, reader->file, s->start + reader->done * size, out, count * size);
  checksum_add(reader->sum, out, count * size);
  reader->done += count;
  if (reader->done == box_count(&s->part) && checksum_value(reader->sum) != s->checksum)
    fail(reader->context, PS_ERROR_INPUT,
         "%s has been altered: the checksum of %s is not the one it was saved with", reader->file->name,
         reader->tensor->name);
}
