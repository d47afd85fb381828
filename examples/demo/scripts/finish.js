await taskComplete("median() now averages the middle two readings of an even count. All tests pass.");
