package node

func (o *Options) SetMinFree(bytes int64) { o.minFree = bytes }
