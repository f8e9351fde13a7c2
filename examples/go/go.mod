module capgate

go 1.19
