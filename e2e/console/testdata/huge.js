await bash("seq 200000 > big.txt; mkdir small; for i in $(seq -w 150); do echo $i > small/$i; done");
return await bash("seq 20000");
