package sandbox

func (o *HostOptions) SetMinFree(bytes int64) { o.minFree = bytes }
