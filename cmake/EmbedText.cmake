# cmake -DFROM=file -DTO=file -P EmbedText.cmake writes a text file as a C++
# string literal.
file(READ ${FROM} text)
file(WRITE ${TO} "R\"text(${text})text\"\n")
