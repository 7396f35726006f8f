subdir('attention')
subdir('cpu')
subdir('gpu')
subdir('hopper')
