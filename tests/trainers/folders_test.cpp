#include "trainers/engine/storage/folders.h"

#include <gtest/gtest.h>

#include <set>

#include "common/files.h"
#include "tests/temporary_tree.h"

namespace rebatch {

TEST(Snapshots, PruningSparesWhatAnotherNodeWritesToTheSameFolder) {
  const TemporaryTree scratch;
  const Snapshots snapshots(scratch.root(), "run");
  for (const auto& [attempt, step] : {std::pair{1, 200}, {12, 9}, {12, 10}, {12, 100}})
    replace_file(snapshots.prepare(attempt, step), "", Sync::kNo);
  AtomicFile of_another_node(snapshots.prepare(12, 101));

  snapshots.prune(12, 10);
  of_another_node.commit(Sync::kNo);
  const fs::path folder = snapshots.prepare(12, 0).parent_path();
  EXPECT_EQ(std::set<fs::path>(fs::directory_iterator(folder), fs::directory_iterator()),
            (std::set{snapshots.prepare(12, 10), snapshots.prepare(12, 100), snapshots.prepare(12, 101)}));
}

}  // namespace rebatch
