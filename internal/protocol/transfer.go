package protocol

// A TransferOp is a way to move bytes into or out of a sandbox.
type TransferOp string

// The operations. A path is relative to the workspace, or to the artifacts.
const (
	GetFile     TransferOp = "get-file"
	PutFile     TransferOp = "put-file"
	GetArtifact TransferOp = "get-artifact"
	GetArchive  TransferOp = "get-archive" // the workspace, as a tar
	PutArchive  TransferOp = "put-archive" // the first one becomes the base
	GetDiff     TransferOp = "get-diff"    // from the base, which is at first empty
	MarkBase    TransferOp = "mark-base"
)

// A Transfer is one step of an operation that runs in a process of its own,
// beside any jobs. Steps count from 0, and each waits for the answer to the one
// before. They carry the input first, and then fetch the output. A step may be
// sent again, and takes effect once.
type Transfer struct {
	ID   string `json:"id"`
	Step int    `json:"step"`

	// Op, Path and Limit are on step 0. Limit bounds the bytes written or read.
	Op    TransferOp `json:"op,omitempty"`
	Path  string     `json:"path,omitempty"`
	Limit int64      `json:"limit,omitempty"`

	// Data is input, and End says that it is the last. Output comes in the
	// answers to that step and the later ones.
	Data []byte `json:"data,omitempty"`
	End  bool   `json:"end,omitempty"`

	// Abort gives the operation up, at any step. It has no answer.
	Abort bool `json:"abort,omitempty"`
}

// Transferred answers a [Transfer].
type Transferred struct {
	ID   string `json:"id"`
	Step int    `json:"step"`
	Data []byte `json:"data,omitempty"`

	// Done ends the operation, at any step. If it failed, Failure has the kind,
	// such as "not_found" or "too_large", and Error the message.
	Done    bool   `json:"done,omitempty"`
	Failure string `json:"failure,omitempty"`
	Error   string `json:"error,omitempty"`
}
