package helper

var Prototype = (*Decl).prototype
