#ifndef EXPERIMENTS_LOGS_FORMATS_TOKENS_H_
#define EXPERIMENTS_LOGS_FORMATS_TOKENS_H_

#include <string>
#include <string_view>

// Where the words and numbers of a line of console output begin and end. All text here is in lower case.
namespace lockstep::analysis {

bool IsDigitAt(std::string_view text, size_t at);
bool IsLetterAt(std::string_view text, size_t at);

// A word may be "train/loss", "acc@1", "top 5" or a whole path, but "rank0" and "epoch3" are a word and a number.
size_t WordLength(std::string_view text);

// Takes in all of "-1.5e-3", "3/10", "64/ 800", "0:01:30", "91%" and "1m 30s". Zero if no number starts here.
size_t NumberLength(std::string_view text);

// Removes what mpirun, horovodrun or srun put before a rank's line, and returns it.
std::string_view TakeLauncherPrefix(std::string_view& line);

// Overwrites each date and its time of day, whose parts look like counters.
void BlankTimestamps(std::string& line);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_FORMATS_TOKENS_H_
